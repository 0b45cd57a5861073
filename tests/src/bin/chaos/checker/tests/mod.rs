//! A flawless history passes, and each way of spoiling it is found.

mod feeds;
mod history;
mod reruns;
mod timers;

use uuid::Uuid;

use super::evidence::Entry;
use super::{Findings, Kind, Told};
use crate::parcel::Fate;
use crate::scenario::Scenario;
use crate::{bank, parcel};
use history::*;

const N: usize = bank::EVENTS_PER_ENTRY as usize;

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

#[test]
fn lost_parcels_are_found() {
    assert_finds(&[Kind::Lost], |_, e| _ = e.arrivals.remove(0));
    // A good one that is stuck in the outbox, and bad ones that have left it.
    assert_finds(&[Kind::Lost], |_, e| {
        e.arrivals.pop();
        e.unpublished_ids.insert(e.parcels[1].id);
    });
    for bad in [REFUSED, BEHIND_REFUSED, NO_TOPIC] {
        assert_finds(&[Kind::Lost], |_, e| {
            _ = e.unpublished_ids.remove(&e.parcels[bad].id)
        });
    }
}

#[test]
fn surplus_and_misplaced_parcels_are_found() {
    assert_finds(&[Kind::Duplicated], |_, e| {
        e.arrivals.push(e.arrivals[0].clone())
    });
    assert_finds(&[Kind::Phantom], |_, e| _ = e.parcels.remove(0));
    assert_finds(&[Kind::Reordered], |_, e| e.arrivals.swap(0, 1));
    assert_finds(&[Kind::Reordered], |_, e| e.arrivals[1].partition = 1);
    assert_finds(&[Kind::Reordered], |_, e| {
        e.arrivals.push(arrival(&e.parcels[BEHIND_REFUSED]))
    });
}

#[test]
fn damaged_parcels_are_found() {
    assert_finds(&[Kind::Mangled], |_, e| {
        e.arrivals[1] = arrival_with(&e.parcels[1], |payload| payload[500_000] ^= 1);
    });
    assert_finds(&[Kind::Mangled], |_, e| {
        e.arrivals[1] = arrival_with(&e.parcels[1], |payload| payload.truncate(500_000));
    });
    assert_finds(&[Kind::Mangled], |_, e| e.arrivals[0].key = None);
    assert_finds(&[Kind::Mangled], |_, e| {
        e.arrivals[0].topic = "other".into()
    });
    assert_finds(&[Kind::Lost, Kind::Mangled], |_, e| e.arrivals[0].id = None);
}

#[test]
fn bad_events_that_are_not_held_are_found() {
    assert_finds(&[Kind::NotHeld], |_, e| {
        _ = e.held_events.remove(&e.parcels[REFUSED].id)
    });
    assert_finds(&[Kind::NotHeld], |_, e| {
        _ = e.held_events.remove(&OVERSIZED)
    });
    assert_finds(&[Kind::NotHeld], |_, e| e.held_topics.clear());
}

#[test]
fn good_things_that_are_held_are_found() {
    assert_finds(&[Kind::WronglyHeld], |_, e| {
        e.held_events
            .insert(e.parcels[BEHIND_REFUSED].id, "a".into());
    });
    for key in ["5", "poison-4"] {
        assert_finds(&[Kind::WronglyHeld], |_, e| {
            _ = e.held_events.insert(Uuid::max(), key.into())
        });
    }
    assert_finds(&[Kind::WronglyHeld], |_, e| {
        _ = e.held_topics.insert(parcel::TOPIC.into())
    });
    assert_finds(&[Kind::WronglyHeld], |_, e| e.set_aside.push("5".into()));
}

#[test]
fn wrong_outcomes_of_an_operators_actions_on_events_are_found() {
    // The first parcel gets this fate, is in Kafka or not, and has so many discarded copies.
    let finds = |kinds: &[Kind], fate, is_published: bool, copies| {
        assert_finds(kinds, |_, e| {
            e.parcels[0].fate = fate;
            e.arrivals.drain(..usize::from(!is_published));
            e.discarded_events = vec![e.parcels[0].id; copies];
        })
    };
    finds(&[], Fate::Retried, true, 0);
    finds(&[], Fate::Discarded, false, 1);
    finds(&[Kind::Lost], Fate::Retried, false, 0);
    finds(&[Kind::Lost], Fate::Discarded, false, 0);
    finds(&[Kind::Phantom], Fate::Discarded, true, 1);
    finds(&[Kind::WrongDiscard], Fate::Discarded, false, 2);
    finds(&[Kind::Lost, Kind::WrongDiscard], Fate::Published, false, 1);
}

#[test]
fn harm_to_the_application_is_found() {
    assert_finds(&[Kind::Aborted], |t, _| t.aborts.push("a sender".into()));
    assert_finds(&[Kind::TooManyBackends], |t, _| t.censuses[0].backends += 1);
}
