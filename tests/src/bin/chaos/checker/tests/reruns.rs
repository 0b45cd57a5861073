//! Each way of spoiling a rerun.

use uuid::Uuid;

use super::history::{assert_finds, time};
use crate::checker::{Evidence, Kind, Testimony};
use crate::rerun::{Asked, Rerun};

/// Asks for the debits of `key` at 50 ms. Transfer 1 is debited at 10 ms, and transfer 2 at `second`.
fn rerun(testimony: &mut Testimony, evidence: &mut Evidence, key: i32, second: u64, ran: &[i64]) {
    testimony.reruns.push(Asked {
        id: Uuid::max(),
        is_credit: false,
        key: Some(key),
        since_ms: None,
        booked: (1..=if second < 50 { 2 } else { 1 }).collect(),
    });
    let log = &mut evidence.rerun_log;
    log.requested_at.insert(Uuid::max(), time(50));
    log.booked_at = [((1, false), time(10)), ((2, false), time(second))].into();
    log.reruns.extend(ran.iter().map(|&transfer| Rerun {
        transfer,
        is_credit: false,
        began_at: time(70),
    }));
}

#[test]
fn exactly_the_reruns_that_were_asked_for_pass() {
    assert_finds(&[], |t, e| rerun(t, e, 5, 20, &[1, 2]));
    assert_finds(&[], |t, e| rerun(t, e, 5, 60, &[1]));
    assert_finds(&[Kind::Lost], |t, e| rerun(t, e, 5, 20, &[2]));
    assert_finds(&[Kind::Reordered], |t, e| rerun(t, e, 5, 20, &[2, 1]));
    assert_finds(&[Kind::WrongRerun], |t, e| rerun(t, e, 5, 20, &[1, 2, 2]));
    assert_finds(&[Kind::WrongRerun], |t, e| rerun(t, e, 5, 60, &[1, 2]));
    assert_finds(&[Kind::WrongRerun], |t, e| rerun(t, e, 6, 20, &[1]));
    assert_finds(&[Kind::WrongRerun], |t, e| {
        rerun(t, e, 5, 20, &[1]);
        t.reruns.clear();
    });
}
