//! The operators against Postgres: exactly the reruns that were asked for, each key's in order.

use std::collections::{HashMap, HashSet};

use super::times::own_time;
use super::{Evidence, Findings, Kind, Testimony, Told};
use crate::bank::{self, Movement};
use crate::rerun::{Asked, Rerun};

/// A message's key, its place in the topic, and its timestamp if the checker knows it.
type Message = (i32, i64, Option<i64>);

pub(super) fn check(testimony: &Testimony, evidence: &Evidence, findings: &mut Findings) {
    let log = &evidence.rerun_log;
    for is_credit in [false, true] {
        let messages = messages(is_credit, testimony, evidence);
        let mut reruns: Vec<_> = log
            .reruns
            .iter()
            .filter(|r| r.is_credit == is_credit)
            .collect();
        for asked in testimony
            .reruns
            .iter()
            .rev()
            .filter(|a| a.is_credit == is_credit)
        {
            let Some(&at) = log.requested_at.get(&asked.id) else {
                findings.add(Kind::Forgotten, format!("the request {}", asked.id));
                continue;
            };
            let own: Vec<_> = reruns
                .extract_if(.., |rerun| rerun.began_at >= at)
                .collect();
            // A handler that was running at the request may count as before it, or not.
            let began_before = |transfer| {
                log.booked_at
                    .get(&(transfer, is_credit))
                    .is_some_and(|t| *t < at)
            };
            check_one(asked, &own, &messages, began_before, findings);
        }
        for rerun in reruns {
            findings.add(
                Kind::WrongRerun,
                format!("{rerun:?} came before any request"),
            );
        }
    }
}

fn check_one(
    asked: &Asked,
    reruns: &[&Rerun],
    messages: &HashMap<i64, Message>,
    began_before: impl Fn(i64) -> bool,
    findings: &mut Findings,
) {
    let selected = |transfer| {
        messages.get(&transfer).filter(|(key, _, time)| {
            asked.key.is_none_or(|wanted| wanted == *key) && *time >= asked.since_ms
        })
    };
    let (mut seen, mut latest_of_key) = (HashSet::new(), HashMap::new());
    for &&Rerun { transfer, .. } in reruns {
        let what = |problem| format!("transfer {transfer} {problem} in rerun {}", asked.id);
        match selected(transfer).filter(|_| began_before(transfer)) {
            None => findings.add(Kind::WrongRerun, what("was not asked for")),
            Some(_) if !seen.insert(transfer) => findings.add(Kind::WrongRerun, what("ran twice")),
            Some(&(key, rank, _)) if latest_of_key.insert(key, rank) > Some(rank) => {
                findings.add(Kind::Reordered, what("ran late"));
            }
            Some(_) => {}
        }
    }
    for &transfer in asked.booked.difference(&seen) {
        if selected(transfer).is_some() {
            findings.add(
                Kind::Lost,
                format!("transfer {transfer} in rerun {}", asked.id),
            );
        }
    }
}

/// The message that led to each transfer's credit, or to its debit. Requests were sent in the order of their ids.
fn messages(is_credit: bool, testimony: &Testimony, evidence: &Evidence) -> HashMap<i64, Message> {
    let mut messages = HashMap::new();
    if is_credit {
        for (rank, (topic, record)) in (0..).zip(&evidence.records) {
            if *topic == bank::DEBITED
                && let Ok(Movement { transfer, .. }) = serde_json::from_str(&record.text())
            {
                let message = (transfer.from, rank, Some(own_time(record)));
                messages.entry(transfer.id).or_insert(message);
            }
        }
    } else {
        for entry in evidence.entries.iter().filter(|entry| !entry.is_credit) {
            if testimony.transfers.get(&entry.transfer) == Some(&Told::Queued) {
                messages.insert(entry.transfer, (entry.account, entry.transfer, None));
            }
        }
    }
    messages
}
