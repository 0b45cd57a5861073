//! A history in which nothing went wrong.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use oncebox_harness::Record;
use uuid::Uuid;

use crate::bank::{self, Movement, Transfer};
use crate::checker::evidence::{Arrival, Entry};
use crate::checker::{Census, Evidence, Kind, Testimony, Told, check};
use crate::parcel::{self, Fate, Parcel};
use crate::scenario::Scenario;
use crate::timer::{Action, Step, Timer};

/// Transfers 1 and 2 go from account 5 to account 6, and a poison message holds transfer 3.
/// The parcels are those of [`parcels`], and the timers those of [`timer_log`].
pub(super) fn flawless() -> (Testimony, Evidence) {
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
        censuses: vec![Census {
            node: "relay-a".to_owned(),
            fault: "AbsentStandby".to_owned(),
            backends: 3,
            allowed: 3,
        }],
        punctual_timers: [SOONER, LATER, LATER_TOO].into(),
        ..Testimony::default()
    };
    let parcels = parcels();
    let evidence = Evidence {
        scenario: Scenario::ExactlyOnce,
        records: entries.iter().flat_map(events).collect(),
        entries,
        balance_total: bank::TOTAL,
        unpublished: vec!["poison-4".to_owned(); 2],
        set_aside: vec!["poison-3".to_owned(); 2],
        arrivals: parcels[..2].iter().map(arrival).collect(),
        unpublished_ids: parcels[2..].iter().map(|parcel| parcel.id).collect(),
        held_events: [
            (parcels[REFUSED].id, "a".to_owned()),
            (OVERSIZED, "poison-4".to_owned()),
        ]
        .into(),
        held_topics: [parcels[NO_TOPIC].topic.clone()].into(),
        parcels,
        timer_log: timer_log(),
        fired_timers: [
            (SOONER, 100),
            (TOO_LATE_TO_CANCEL, 105),
            (TOO_LATE_TO_REPLACE, 105),
            (LATER, 200),
            (LATER_TOO, 200),
            (LAST_OF_NAME, 400),
        ]
        .map(|(id, at)| fired(id, at))
        .into(),
        waiting_timers: [WAITING].into(),
        gathered_at: time(1000),
        rerun_log: Default::default(),
        discarded_events: Vec::new(),
        books: Default::default(),
    };
    (testimony, evidence)
}

pub(super) const REFUSED: usize = 2;
pub(super) const BEHIND_REFUSED: usize = 3;
pub(super) const NO_TOPIC: usize = 4;
pub(super) const OVERSIZED: Uuid = Uuid::nil();

/// The smallest and the largest parcel, then one of each other fate, all under one key.
pub(super) fn parcels() -> Vec<Parcel> {
    let parcel = |topic, size, fate| Parcel {
        fate,
        ..Parcel::new(topic, "a", size)
    };
    vec![
        parcel(parcel::TOPIC, parcel::SMALLEST, Fate::Published),
        parcel(parcel::TOPIC, parcel::LARGEST, Fate::Published),
        parcel(parcel::TOPIC, 100, Fate::Refused),
        parcel(parcel::TOPIC, 100, Fate::BehindRefused),
        parcel("missing-1", 100, Fate::NoTopic),
    ]
}

pub(super) fn arrival(parcel: &Parcel) -> Arrival {
    arrival_with(parcel, |_| {})
}

pub(super) fn arrival_with(parcel: &Parcel, damage: impl FnOnce(&mut Vec<u8>)) -> Arrival {
    let mut payload = parcel::payload(parcel.id, parcel.size);
    damage(&mut payload);
    let record = Record {
        partition: 0,
        offset: 0,
        timestamp: 0,
        key: parcel.key.clone().map(Vec::from),
        payload: Some(payload),
        headers: vec![("id".into(), Some(parcel.id.to_string().into()))],
    };
    Arrival::of(&parcel.topic, record)
}

pub(super) fn event(entry: Entry, part: u8) -> (&'static str, Record) {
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

pub(super) const LATER: Uuid = Uuid::from_u128(1);
pub(super) const SOONER: Uuid = Uuid::from_u128(2);
pub(super) const LATER_TOO: Uuid = Uuid::from_u128(3);
pub(super) const WAITING: Uuid = Uuid::from_u128(4);
pub(super) const CANCELLED: Uuid = Uuid::from_u128(5);
pub(super) const TOO_LATE_TO_CANCEL: Uuid = Uuid::from_u128(6);
pub(super) const TOO_LATE_TO_REPLACE: Uuid = Uuid::from_u128(7);
pub(super) const REPLACED: Uuid = Uuid::from_u128(8);
pub(super) const LAST_OF_NAME: Uuid = Uuid::from_u128(9);

/// Timers that meet each end, all under one key.
fn timer_log() -> Vec<Step> {
    let set = |at, id, name: Option<&str>, due| Step {
        action: Action::Set(Timer {
            id,
            name: name.map(str::to_owned),
            key: "a".to_owned(),
            // Within the millisecond that a record shows.
            due_at: time(due) + Duration::from_micros(700),
        }),
        logged_at: time(at),
    };
    vec![
        set(0, LATER, None, 200),
        set(0, SOONER, None, 100),
        set(0, LATER_TOO, None, 200),
        set(0, WAITING, None, 5000),
        set(0, CANCELLED, Some("x"), 100),
        cancel(50, "x", true),
        cancel(60, "x", false),
        set(70, TOO_LATE_TO_CANCEL, Some("x"), 90),
        set(70, TOO_LATE_TO_REPLACE, Some("y"), 90),
        cancel(110, "x", false),
        set(110, REPLACED, Some("y"), 300),
        set(310, LAST_OF_NAME, Some("y"), 400),
    ]
}

pub(super) fn cancel(at: u64, name: &str, won: bool) -> Step {
    let name = name.to_owned();
    Step {
        action: Action::Cancel { name, won },
        logged_at: time(at),
    }
}

pub(super) fn fired(id: Uuid, timestamp: i64) -> Record {
    Record {
        partition: 0,
        offset: 0,
        timestamp,
        key: Some("a".into()),
        payload: Some(id.to_string().into()),
        headers: vec![("id".into(), Some(id.to_string().into()))],
    }
}

pub(super) fn time(milliseconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(milliseconds)
}

#[track_caller]
pub(super) fn assert_finds(expected: &[Kind], spoil: impl FnOnce(&mut Testimony, &mut Evidence)) {
    let (mut testimony, mut evidence) = flawless();
    spoil(&mut testimony, &mut evidence);
    let findings = check(&testimony, &evidence);
    let kinds: Vec<_> = findings.0.keys().copied().collect();
    assert_eq!(kinds, expected, "{findings:?}");
    let objections = Scenario::ExactlyOnce.objections(&findings);
    assert_eq!(objections.len(), expected.len());
}
