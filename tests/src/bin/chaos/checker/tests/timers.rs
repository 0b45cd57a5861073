//! Each way of spoiling the timers.

use uuid::Uuid;

use super::history::*;
use crate::checker::{Evidence, Kind};

fn remove(evidence: &mut Evidence, id: Uuid) {
    let records = &mut evidence.fired_timers;
    records.retain(|record| record.text() != id.to_string());
}

fn move_to(evidence: &mut Evidence, id: Uuid, timestamp: i64) {
    remove(evidence, id);
    evidence.fired_timers.push(fired(id, timestamp));
}

#[test]
fn lost_timers_are_found() {
    for id in [SOONER, TOO_LATE_TO_CANCEL, LAST_OF_NAME] {
        assert_finds(&[Kind::Lost], |_, e| remove(e, id));
    }
    assert_finds(&[Kind::Lost], |_, e| e.waiting_timers.clear());
}

#[test]
fn timers_that_fire_twice_are_found() {
    assert_finds(&[Kind::Duplicated], |_, e| {
        e.fired_timers.push(fired(SOONER, 500))
    });
    assert_finds(&[Kind::Duplicated], |_, e| {
        _ = e.waiting_timers.insert(SOONER)
    });
}

#[test]
fn timers_that_were_stopped_or_rolled_back_are_found() {
    let rolled_back = Uuid::max();
    for id in [CANCELLED, REPLACED, rolled_back] {
        assert_finds(&[Kind::Phantom], |_, e| e.fired_timers.push(fired(id, 311)));
        assert_finds(&[Kind::Phantom], |_, e| _ = e.waiting_timers.insert(id));
    }
}

#[test]
fn a_timer_may_fire_or_not_before_it_is_replaced() {
    assert_finds(&[], |_, e| e.fired_timers.push(fired(REPLACED, 310)));
    assert_finds(&[], |_, e| remove(e, TOO_LATE_TO_REPLACE));
}

#[test]
fn early_and_overdue_timers_are_found() {
    assert_finds(&[Kind::Early], |_, e| move_to(e, LAST_OF_NAME, 399));
    assert_finds(&[Kind::Overdue], |_, e| e.gathered_at = time(5001));
}

#[test]
fn wrong_answers_from_cancel_are_found() {
    assert_finds(&[Kind::WrongCancel], |_, e| {
        e.timer_log.push(cancel(500, "x", true))
    });
    assert_finds(&[Kind::WrongCancel], |_, e| {
        move_to(e, TOO_LATE_TO_CANCEL, 111)
    });
    assert_finds(&[Kind::WrongCancel], |_, e| {
        remove(e, TOO_LATE_TO_CANCEL);
        e.waiting_timers.insert(TOO_LATE_TO_CANCEL);
    });
}

#[test]
fn disorder_is_found_among_punctual_timers_alone() {
    // By due time, by the order of scheduling, and across partitions.
    assert_finds(&[Kind::Reordered], |_, e| move_to(e, SOONER, 500));
    assert_finds(&[Kind::Reordered], |_, e| move_to(e, LATER, 500));
    assert_finds(&[Kind::Reordered], |_, e| e.fired_timers[0].partition = 1);
    assert_finds(&[], |t, e| {
        t.punctual_timers.remove(&SOONER);
        move_to(e, SOONER, 500);
    });
}

#[test]
fn damaged_timers_are_found() {
    assert_finds(&[Kind::Mangled], |_, e| e.fired_timers[0].key = None);
    assert_finds(&[Kind::Mangled], |_, e| e.fired_timers[0].payload = None);
    assert_finds(&[Kind::Lost, Kind::Mangled], |_, e| {
        e.fired_timers[0].headers.clear()
    });
}

#[test]
fn a_timer_that_went_out_late_is_judged_by_its_own_time() {
    let late = |kinds: &[Kind], own_time: &str| {
        assert_finds(kinds, |_, e| {
            let record = &mut e.fired_timers[0];
            record.timestamp += 100_000;
            (record.headers).push(("oncebox_time".into(), Some(own_time.into())));
        })
    };
    late(&[], "100");
    late(&[Kind::Early], "99");
}
