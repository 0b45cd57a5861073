//! The log of timers against Kafka: each is there once and on time, unless its writer stopped it.

use std::collections::{HashMap, HashSet};
use std::time::{SystemTime, UNIX_EPOCH};

use uuid::Uuid;

use super::times::own_time;
use super::{Evidence, Findings, Kind, Testimony};
use crate::timer::{Action, Step, TOPIC, Timer};

/// What a timer's writer did to it last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    LeftAlone,
    Cancelled,
    /// By this time `cancel` had returned false, so it must have fired.
    CancelLost(SystemTime),
    /// It may have fired before this time, and cannot after.
    Replaced(SystemTime),
}

struct History<'a> {
    timer: &'a Timer,
    /// Its place in the order of scheduling.
    position: usize,
    end: End,
}

pub(super) fn check(testimony: &Testimony, evidence: &Evidence, findings: &mut Findings) {
    let histories = replay(&evidence.timer_log, findings);
    let fired = check_records(testimony, evidence, &histories, findings);

    for (id, History { timer, end, .. }) in &histories {
        let waits = evidence.waiting_timers.contains(id);
        let kind = match (end, fired.contains(id), waits) {
            (_, true, true) => Kind::Duplicated,
            (End::LeftAlone | End::CancelLost(_), false, false) => Kind::Lost,
            (End::LeftAlone, false, true) if timer.due_at <= evidence.gathered_at => Kind::Overdue,
            (End::CancelLost(_), false, true) => Kind::WrongCancel,
            (End::Cancelled | End::Replaced(_), false, true) => Kind::Phantom,
            _ => continue,
        };
        findings.add(kind, format!("{timer:?}, {end:?}"));
    }
    for id in &evidence.waiting_timers {
        if !histories.contains_key(id) {
            findings.add(Kind::Phantom, format!("the waiting timer {id}"));
        }
    }
}

fn replay<'a>(log: &'a [Step], findings: &mut Findings) -> HashMap<Uuid, History<'a>> {
    let (mut histories, mut last_of_name) = (HashMap::new(), HashMap::new());
    for (position, step) in log.iter().enumerate() {
        let (ended, end) = match &step.action {
            Action::Set(timer) => {
                let end = End::LeftAlone;
                histories.insert(
                    timer.id,
                    History {
                        timer,
                        position,
                        end,
                    },
                );
                let name = timer.name.as_ref();
                let old = name.and_then(|name| last_of_name.insert(name, timer.id));
                (old, End::Replaced(step.logged_at))
            }
            Action::Cancel { name, won: true } => (last_of_name.remove(name), End::Cancelled),
            Action::Cancel { name, won: false } => {
                (last_of_name.remove(name), End::CancelLost(step.logged_at))
            }
        };
        match ended.and_then(|id| histories.get_mut(&id)) {
            Some(history) => history.end = end,
            None if end == End::Cancelled => {
                findings.add(
                    Kind::WrongCancel,
                    format!("{step:?} had no timer to cancel"),
                );
            }
            None => {}
        }
    }
    histories
}

/// Returns the ids that are in Kafka.
fn check_records(
    testimony: &Testimony,
    evidence: &Evidence,
    histories: &HashMap<Uuid, History<'_>>,
    findings: &mut Findings,
) -> HashSet<Uuid> {
    let (mut fired, mut latest_of_key) = (HashSet::new(), HashMap::new());
    for record in &evidence.fired_timers {
        let place = || format!("{TOPIC}/{} at {}", record.partition, record.offset);
        let Some(id) = record.id().and_then(|id| id.parse().ok()) else {
            findings.add(Kind::Mangled, format!("{} has no id", place()));
            continue;
        };
        if !fired.insert(id) {
            findings.add(Kind::Duplicated, place());
            continue;
        }
        let Some(&History {
            timer,
            position,
            end,
        }) = histories.get(&id)
        else {
            findings.add(Kind::Phantom, place());
            continue;
        };

        if record.key_text() != timer.key || record.text() != id.to_string() {
            findings.add(Kind::Mangled, format!("{} is not {timer:?}", place()));
        }
        let too_early = milliseconds(timer.due_at) - own_time(record);
        if too_early > 0 {
            findings.add(Kind::Early, format!("{} by {too_early} ms", place()));
        }
        match end {
            End::Cancelled => findings.add(Kind::Phantom, format!("{} was cancelled", place())),
            End::Replaced(by) if own_time(record) > milliseconds(by) => {
                findings.add(Kind::Phantom, format!("{} was replaced", place()));
            }
            End::CancelLost(by) if own_time(record) > milliseconds(by) => {
                findings.add(Kind::WrongCancel, format!("{} had yet to fire", place()));
            }
            _ => {}
        }
        // Any other may have been uncommitted or locked when it was due.
        if testimony.punctual_timers.contains(&id) {
            let rank = (timer.due_at, position);
            let (partition, latest) =
                (latest_of_key.entry(&timer.key)).or_insert((record.partition, rank));
            if rank < *latest || *partition != record.partition {
                findings.add(Kind::Reordered, place());
            }
            *latest = rank.max(*latest);
        }
    }
    fired
}

/// Rounded down, as a record's timestamp is.
fn milliseconds(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_millis() as i64
}
