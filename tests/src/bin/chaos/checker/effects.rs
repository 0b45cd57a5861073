//! The writers against Postgres: each transfer is debited once and credited once, in order.

use std::collections::HashMap;

use super::evidence::Entry;
use super::{Evidence, Findings, Kind, Testimony, Told};
use crate::bank::{self, Movement};
use crate::scenario::Scenario;

pub(super) fn check(testimony: &Testimony, evidence: &Evidence, findings: &mut Findings) {
    let (mut debits, mut credits) = (HashMap::new(), HashMap::new());
    let mut first_effects = Vec::new();
    for entry in &evidence.entries {
        let booked = if entry.is_credit {
            &mut credits
        } else {
            &mut debits
        };
        if std::ptr::eq(*booked.entry(entry.transfer).or_insert(entry), entry) {
            first_effects.push(entry);
        } else {
            findings.add(Kind::DoubleEffect, format!("{entry:?}"));
        }
    }

    for (transfer, told) in &testimony.transfers {
        let kind = match (told, debits.contains_key(transfer)) {
            (Told::Queued, false) => Kind::Lost,
            (Told::Committed, false) => Kind::Forgotten,
            (Told::RolledBack, true) => Kind::Phantom,
            (Told::BehindPoison, true) => Kind::Reordered,
            (Told::BehindPoison, false) if !is_kept(*transfer, evidence) => Kind::Lost,
            _ => continue,
        };
        findings.add(kind, format!("the debit of transfer {transfer} ({told:?})"));
    }
    for transfer in debits.keys().filter(|&id| !credits.contains_key(id)) {
        findings.add(Kind::Lost, format!("the credit of transfer {transfer}"));
    }
    if evidence.balance_total != bank::TOTAL {
        let total = evidence.balance_total;
        findings.add(Kind::Imbalance, format!("{total}, not {}", bank::TOTAL));
    }
    check_order(&first_effects, testimony, evidence, findings);
}

/// Whether the unreadable message and the request behind it are both set aside.
fn is_kept(transfer: i64, evidence: &Evidence) -> bool {
    let key = format!("{}{transfer}", bank::POISON);
    let kept = evidence.set_aside.iter().filter(|&k| *k == key).count();
    kept == 2 || evidence.scenario == Scenario::NoInbox
}

/// Both consumers' messages are keyed by the paying account. Requests were sent in the order of
/// their ids, and credits must follow the order of the `debited` topic.
fn check_order(
    first_effects: &[&Entry],
    testimony: &Testimony,
    evidence: &Evidence,
    findings: &mut Findings,
) {
    let mut arrivals = HashMap::new();
    for (rank, (topic, record)) in (0..).zip(&evidence.records) {
        if *topic == bank::DEBITED
            && let Ok(Movement { transfer, .. }) = serde_json::from_str(&record.text())
        {
            arrivals.entry(transfer.id).or_insert((transfer.from, rank));
        }
    }

    let mut latest_of_key = HashMap::new();
    for entry in first_effects {
        let message = match (entry.is_credit, testimony.transfers.get(&entry.transfer)) {
            (true, _) => arrivals.get(&entry.transfer).copied(),
            (false, Some(Told::Queued)) => Some((entry.account, entry.transfer)),
            (false, Some(_)) => continue,
            (false, None) => None,
        };
        let Some((key, rank)) = message else {
            findings.add(Kind::Phantom, format!("{entry:?} has no cause"));
            continue;
        };
        let latest = latest_of_key.entry((entry.is_credit, key)).or_insert(rank);
        if rank < *latest {
            findings.add(Kind::Reordered, format!("{entry:?}"));
        }
        *latest = rank.max(*latest);
    }
}
