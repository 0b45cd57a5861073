//! Compares what the writers were told, what Postgres holds and what Kafka shows.
//!
//! It uses no product code: its evidence comes from plain SQL and from a plain consumer.

mod books;
mod effects;
mod events;
mod evidence;
mod findings;
mod gaps;
mod guest;
mod holds;
mod invoices;
mod ledgers;
mod parcels;
mod reruns;
mod testimony;
#[cfg(test)]
mod tests;
mod timers;
mod times;

pub(crate) use evidence::Evidence;
pub(crate) use findings::{Findings, Kind};
pub(crate) use testimony::{Census, Testimony, Told};

pub(crate) fn check(testimony: &Testimony, evidence: &Evidence) -> Findings {
    let mut findings = Findings::default();
    events::check(testimony, evidence, &mut findings);
    effects::check(testimony, evidence, &mut findings);
    parcels::check(evidence, &mut findings);
    timers::check(testimony, evidence, &mut findings);
    reruns::check(testimony, evidence, &mut findings);
    holds::check(testimony, evidence, &mut findings);
    ledgers::check(testimony, &evidence.books, &mut findings);
    invoices::check(testimony, &evidence.books, &mut findings);
    guest::check(testimony, &mut findings);
    findings
}
