//! A flawless history passes, and each way of spoiling it is found.

use oncebox_harness::Record;

use super::evidence::Entry;
use super::*;
use crate::bank::{self, Movement, Transfer};
use crate::scenario::Scenario;

const N: usize = bank::EVENTS_PER_ENTRY as usize;

/// Transfers 1 and 2 go from account 5 to account 6, and a poison message holds transfer 3.
fn flawless() -> (Testimony, Evidence) {
    let entry = |id, transfer, is_credit| Entry {
        id,
        transfer,
        is_credit,
        account: if is_credit { 6 } else { 5 },
        version: transfer,
    };
    let entries = vec![
        entry(10, 1, false),
        entry(11, 2, false),
        entry(12, 1, true),
        entry(13, 2, true),
    ];
    let events = |&entry: &Entry| (0..bank::EVENTS_PER_ENTRY).map(move |part| event(entry, part));
    let testimony = Testimony {
        transfers: [
            (1, Told::Queued),
            (2, Told::Queued),
            (3, Told::BehindPoison),
        ]
        .into(),
        copies_sent: 0,
        unsendable_keys: vec!["poison-4".to_owned()],
    };
    let evidence = Evidence {
        scenario: Scenario::ExactlyOnce,
        records: entries.iter().flat_map(events).collect(),
        entries,
        balance_total: bank::TOTAL,
        unpublished: vec!["poison-4".to_owned(); 2],
        set_aside: vec!["poison-3".to_owned(); 2],
    };
    (testimony, evidence)
}

fn event(entry: Entry, part: u8) -> (&'static str, Record) {
    let transfer = Transfer {
        id: entry.transfer,
        from: 5,
        to: 6,
        amount: 1,
    };
    let movement = Movement {
        entry: entry.id,
        part,
        transfer,
    };
    let record = Record {
        partition: 0,
        offset: 0,
        timestamp: 0,
        key: Some(entry.account.to_string().into()),
        payload: Some(bank::json(&movement).into()),
        headers: vec![("id".into(), Some(format!("{}-{part}", entry.id).into()))],
    };
    let first = [bank::DEBITED, bank::CREDITED][usize::from(entry.is_credit)];
    (if part == 0 { first } else { bank::NOTICES }, record)
}

#[track_caller]
fn assert_finds(expected: &[Kind], spoil: impl FnOnce(&mut Testimony, &mut Evidence)) {
    let (mut testimony, mut evidence) = flawless();
    spoil(&mut testimony, &mut evidence);
    let findings = check(&testimony, &evidence);
    let kinds: Vec<_> = findings.0.keys().copied().collect();
    assert_eq!(kinds, expected, "{findings:?}");
    let objections = Scenario::ExactlyOnce.objections(&findings);
    assert_eq!(objections.len(), expected.len());
}

#[test]
fn a_flawless_history_passes_but_not_as_a_control() {
    assert_finds(&[], |_, _| {});
    for control in [
        Scenario::AtLeastOnce,
        Scenario::NoInbox,
        Scenario::AsyncFailover,
    ] {
        assert_eq!(control.objections(&Findings::default()).len(), 1);
    }
}

#[test]
fn losses_are_found() {
    assert_finds(&[Kind::Lost], |_, e| _ = e.records.remove(4));
    assert_finds(&[Kind::Lost], |t, _| {
        _ = t.transfers.insert(9, Told::Queued)
    });
    assert_finds(&[Kind::Lost], |_, e| _ = e.set_aside.pop());
    assert_finds(&[Kind::Lost], |_, e| _ = e.unpublished.pop());
    assert_finds(&[Kind::Lost], |_, e| {
        e.entries.pop();
        e.records.truncate(3 * N);
    });
    assert_finds(&[Kind::Forgotten], |t, _| {
        _ = t.transfers.insert(9, Told::Committed)
    });
    assert_finds(&[Kind::Imbalance], |_, e| e.balance_total -= 1);
}

#[test]
fn copies_are_found() {
    assert_finds(&[Kind::Duplicated], |_, e| {
        e.records.push(e.records[0].clone())
    });
    assert_finds(&[Kind::DoubleEffect], |_, e| {
        let again = Entry {
            id: 14,
            version: 3,
            ..e.entries[0]
        };
        e.entries.push(again);
        e.records
            .extend((0..bank::EVENTS_PER_ENTRY).map(|part| event(again, part)));
    });
}

#[test]
fn disorder_is_found() {
    // Between transactions, within one, and across partitions.
    assert_finds(&[Kind::Reordered], |_, e| e.records.swap(2 * N, 3 * N));
    assert_finds(&[Kind::Reordered], |_, e| e.records.swap(1, 2));
    assert_finds(&[Kind::Reordered], |_, e| e.records[N].1.partition = 1);
    // In each of the two consumers.
    assert_finds(&[Kind::Reordered], |_, e| e.entries.swap(0, 1));
    assert_finds(&[Kind::Reordered], |_, e| e.entries.swap(2, 3));
    // Past a poison message.
    assert_finds(&[Kind::Reordered], |t, _| {
        _ = t.transfers.insert(2, Told::BehindPoison)
    });
    assert_finds(&[Kind::Reordered], |_, e| {
        e.records.push(e.records[1].clone());
        e.records[4 * N].1.key = Some("poison-4".into());
    });
}

#[test]
fn phantoms_are_found() {
    assert_finds(&[Kind::Phantom], |t, _| {
        _ = t.transfers.insert(2, Told::RolledBack)
    });
    assert_finds(&[Kind::Phantom], |_, e| {
        let rolled_back = Entry {
            id: 14,
            ..e.entries[0]
        };
        e.records.push(event(rolled_back, 0));
    });
}

#[test]
fn wrong_keys_and_ids_are_found() {
    assert_finds(&[Kind::Mangled], |_, e| e.records[0].1.key = None);
    assert_finds(&[Kind::Mangled], |_, e| {
        e.records[0].1.headers = e.records[1].1.headers.clone();
    });
    assert_finds(&[Kind::Duplicated, Kind::Mangled], |_, e| {
        e.records.push(e.records[0].clone());
        e.records[4 * N].1.headers[0].1 = Some("new".into());
    });
}
