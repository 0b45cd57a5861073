//! Each way of spoiling the feeds and the branch.

use oncebox_harness::Record;

use super::history::{assert_finds, time};
use crate::bank::json;
use crate::checker::books::{Books, Gap};
use crate::checker::{Kind, Testimony};
use crate::feed::*;

const EAST: &str = ORDERS[0];
const WEST: &str = ORDERS[1];
const DAY_MS: i64 = 86_400_000;

/// A reading's offset and timestamp, and whether it is handled.
type Row = (i64, i64, bool);

/// All have one key and partition. The lone feed is cut at offset 2 after 100 ms, and again after 200 ms. The passing one is made anew.
const READINGS: [(&str, &[Row]); 8] = [
    (
        LONE,
        &[
            (0, 0, true),
            (1, 0, true),
            (2, 0, false),
            (2, 150, false),
            (2, 250, true),
        ],
    ),
    (COMPACTED, &[(0, 0, false), (1, 0, true), (2, 0, true)]),
    (EXPIRING, &[(0, 0, false), (1, 5000, true)]),
    (PASSING, &[(0, 0, true), (1, 0, false), (0, 150, true)]),
    (FLAWED, &[(0, 0, false), (1, 0, true), (2, 0, true)]),
    (
        ALARMS,
        &[
            (0, 5000, true),
            (1, 6999, false),
            (2, 7000, true),
            (3, 3001, false),
            (4, 3000, true),
        ],
    ),
    (EAST, &[(0, 0, true), (1, 0, true)]),
    (WEST, &[(0, 0, true)]),
];

/// A restore took back entry 20, which was redone as entry 21, and brought back entry 10's invoice.
fn flawless(testimony: &mut Testimony, books: &mut Books) {
    for (topic, readings) in READINGS {
        for (number, &(offset, timestamp, is_handled)) in (1..).zip(readings) {
            let defect = match (topic, number) {
                (FLAWED, 1) => Some(Defect::Hopeless),
                (FLAWED, 2) => Some(Defect::Mendable),
                _ => None,
            };
            let (key, partition) = ("a".to_owned(), 0);
            testimony.readings.push(Sent {
                topic,
                number,
                key,
                partition,
                offset,
                timestamp,
                defect,
            });
            books
                .ledger
                .extend(is_handled.then(|| reading(topic, number, 0)));
        }
    }
    for (topic, cause, at, first_offset, last_number) in [
        (LONE, "truncated", 100, 2, 3),
        (LONE, "truncated", 200, 2, 4),
        (PASSING, "recreated", 100, 0, 2),
    ] {
        books
            .gaps
            .push(gap(topic, cause, first_offset.max(1), None, at + 10));
        let (partition, at) = (0, time(at));
        testimony.losses.push(Loss {
            topic,
            partition,
            cause,
            at,
            first_offset,
            last_number,
        });
    }
    books
        .gaps
        .push(gap(EXPIRING, "deleted", 0, Some(1), 11_000));
    books.uncompacted = [(0, 1), (0, 2)].into();
    books.discarded = vec![json(&reading(FLAWED, 1, 0)).into()];
    books.branch_ledger = vec![
        reading(EAST, 1, 10),
        reading(EAST, 2, 21),
        reading(WEST, 1, 30),
    ];
    let invoices = [
        (EAST, 1, 10),
        (EAST, 2, 20),
        (EAST, 1, 10),
        (EAST, 2, 21),
        (WEST, 1, 30),
    ];
    books.invoices = invoices
        .map(|(topic, number, entry)| invoice(topic, number, entry))
        .into();
    testimony.restores.push(Restore {
        taken_back: [20].into(),
        pending: [10].into(),
    });
}

fn reading(topic: &str, number: i64, entry: i64) -> Reading {
    Reading {
        topic: topic.to_owned(),
        number,
        entry,
        defect: None,
    }
}

fn gap(topic: &str, cause: &str, first: i64, end: Option<i64>, found_at: u64) -> Gap {
    Gap {
        topic: topic.to_owned(),
        partition: 0,
        cause: cause.to_owned(),
        first,
        end,
        found_at: time(found_at),
    }
}

fn invoice(topic: &str, number: i64, entry: i64) -> Record {
    Record {
        partition: 0,
        offset: 0,
        timestamp: 0,
        key: Some("a".into()),
        payload: Some(json(&reading(topic, number, entry)).into()),
        headers: vec![("id".into(), Some(format!("{topic}{number}").into()))],
    }
}

fn unhandle(books: &mut Books, topic: &str, number: i64) {
    (books.ledger).retain(|row| (&*row.topic, row.number) != (topic, number));
}

#[track_caller]
fn finds(expected: &[Kind], spoil: impl FnOnce(&mut Testimony, &mut Books)) {
    assert_finds(expected, |testimony, evidence| {
        flawless(testimony, &mut evidence.books);
        spoil(testimony, &mut evidence.books);
    });
}

#[test]
fn a_reading_that_kafka_kept_is_lost_whatever_the_gaps_say() {
    finds(&[], |_, _| {});
    for (topic, number) in [
        (LONE, 2),
        (LONE, 5),
        (COMPACTED, 2),
        (PASSING, 3),
        (FLAWED, 2),
        (WEST, 1),
    ] {
        finds(&[Kind::Lost], |_, b| {
            unhandle(b, topic, number);
            b.gaps[0].first = 0;
        });
    }
    // Compaction never takes a key's last record.
    finds(&[Kind::Lost], |_, b| {
        unhandle(b, COMPACTED, 3);
        b.uncompacted.clear();
    });
    finds(&[Kind::Lost], |_, b| {
        b.branch_ledger.pop();
        b.invoices.pop();
    });
}

#[test]
fn a_destroyed_reading_is_handled_or_lies_in_the_gap_for_its_loss() {
    for index in 0..4 {
        finds(&[Kind::NoGap], |_, b| _ = b.gaps.remove(index));
    }
    finds(&[Kind::NoGap], |_, b| b.gaps[0].first = 3);
    finds(&[Kind::NoGap], |_, b| unhandle(b, PASSING, 1));
    finds(&[Kind::NoGap], |_, b| unhandle(b, EXPIRING, 2));
    finds(&[], |_, b| {
        b.gaps.remove(0);
        b.ledger.insert(2, reading(LONE, 3, 0));
    });
}

#[test]
fn false_gaps_are_found() {
    for false_gap in [
        gap(COMPACTED, "deleted", 0, Some(1), 20_000),
        gap("debited", "skipped", 0, Some(1), 20_000),
        gap(LONE, "corrupt", 2, None, 110),
        gap(LONE, "truncated", 2, None, 90),
        gap(EXPIRING, "deleted", 0, Some(2), 14_999),
    ] {
        finds(&[Kind::FalseGap], |_, b| b.gaps.push(false_gap));
    }
}

#[test]
fn surplus_and_misplaced_readings_are_found() {
    finds(&[Kind::DoubleEffect], |_, b| {
        b.ledger.push(reading(EAST, 2, 0))
    });
    finds(&[Kind::DoubleEffect], |_, b| {
        b.branch_ledger.push(reading(EAST, 2, 20))
    });
    finds(&[Kind::Phantom], |_, b| b.ledger.push(reading(LONE, 9, 0)));
    finds(&[Kind::Reordered], |_, b| b.ledger.swap(0, 1));
    finds(&[Kind::Reordered], |_, b| b.branch_ledger.swap(0, 1));
}

#[test]
fn breaches_of_the_window_are_found() {
    for number in [2, 4] {
        finds(&[Kind::InWindow], |_, b| {
            b.ledger.push(reading(ALARMS, number, 0))
        });
    }
    for number in [3, 5] {
        finds(&[Kind::Lost], |_, b| unhandle(b, ALARMS, number));
    }
}

#[test]
fn wrong_discards_are_found() {
    finds(&[Kind::Lost], |_, b| b.discarded.clear());
    finds(&[Kind::Phantom], |_, b| {
        b.ledger.push(reading(FLAWED, 1, 0))
    });
    for number in [1, 3] {
        finds(&[Kind::WrongDiscard], |_, b| {
            b.discarded.push(json(&reading(FLAWED, number, 0)).into())
        });
    }
}

#[test]
fn a_restore_excuses_only_the_invoices_that_it_touched() {
    finds(&[Kind::Duplicated], |t, _| t.restores[0].pending.clear());
    finds(&[Kind::Duplicated], |_, b| {
        b.invoices.push(invoice(EAST, 1, 10))
    });
    finds(&[Kind::Phantom], |t, _| t.restores[0].taken_back.clear());
    finds(&[Kind::Lost], |_, b| _ = b.invoices.remove(3));
    finds(&[Kind::NewId], |_, b| {
        b.invoices[3].headers[0].1 = Some("new".into())
    });
    finds(&[Kind::Mangled], |_, b| {
        b.invoices[4].headers = b.invoices[0].headers.clone()
    });
    finds(&[Kind::Mangled], |_, b| b.invoices[1].payload = None);
}

#[test]
fn harm_from_a_step_of_the_clock_is_found() {
    finds(&[Kind::Aged], |_, b| b.invoices[0].timestamp -= 8 * DAY_MS);
    finds(&[Kind::WronglyHeld], |_, b| {
        b.held_at_branch.push("an invoice".into())
    });
    finds(&[Kind::StuckLease], |t, _| t.stuck_leases.push(3600));
}
