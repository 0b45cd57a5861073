//! The writers against Postgres: each transfer is debited once and credited once, in order.

use std::collections::HashMap;

use super::evidence::Entry;
use super::{Evidence, Findings, Kind, Testimony, Told};
use crate::bank;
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
    check_order(&first_effects, &debits, testimony, findings);

    if evidence.scenario.has_services() {
        for transfer in debits.keys().filter(|&id| !credits.contains_key(id)) {
            findings.add(Kind::Lost, format!("the credit of transfer {transfer}"));
        }
        if evidence.balance_total != bank::TOTAL {
            let total = evidence.balance_total;
            findings.add(Kind::Imbalance, format!("{total}, not {}", bank::TOTAL));
        }
    }
}

/// Whether the unreadable message and the request behind it are both set aside.
fn is_kept(transfer: i64, evidence: &Evidence) -> bool {
    let key = format!("{}{transfer}", bank::POISON);
    let kept = evidence.set_aside.iter().filter(|&k| *k == key).count();
    kept == 2 || evidence.scenario == Scenario::NoInbox
}

/// Both consumers' messages are keyed by the paying account. Requests were sent in the order of
/// their ids, and `debited` events in the order of that account's versions.
fn check_order(
    first_effects: &[&Entry],
    debits: &HashMap<i64, &Entry>,
    testimony: &Testimony,
    findings: &mut Findings,
) {
    let mut latest_of_key = HashMap::new();
    for entry in first_effects {
        let told = testimony.transfers.get(&entry.transfer);
        let Some((debit, told)) = debits.get(&entry.transfer).zip(told) else {
            findings.add(Kind::Phantom, format!("{entry:?} has no cause"));
            continue;
        };
        let rank = match (entry.is_credit, told) {
            (true, _) => debit.version,
            (false, Told::Queued) => entry.transfer,
            (false, _) => continue,
        };
        let latest = (latest_of_key.entry((entry.is_credit, debit.account))).or_insert(rank);
        if rank < *latest {
            findings.add(Kind::Reordered, format!("{entry:?}"));
        }
        *latest = rank.max(*latest);
    }
}
