//! What each rerun did with a handled record.
//!
//! A rerun that succeeds leaves only the time of the message's last one. The others are known from
//! what they selected and how far they searched.

use std::time::SystemTime;

use oncebox_connect::kafka::Filter;
use oncebox_core::Row;
use oncebox_inbox::store::reruns::traced;
use uuid::Uuid;

use super::{
    found::{Found, Position},
    set_aside::{Stored, of_rerun},
    timeline::{Place, Step, StepState},
};
use crate::{database::Database, error::Result};

/// One rerun in one partition.
pub(super) struct Search {
    rerun: Uuid,
    requested_at: SystemTime,
    cancelled: bool,
    filter: Filter,
    message_id: Option<Vec<u8>>,
    topic: String,
    partition: i32,
    /// How far the consumer had finished the partition when it was asked.
    reached: i64,
    start_offset: i64,
    next_offset: i64,
    end_offset: Option<i64>,
    done: bool,
    problem: Option<String>,
}

/// A record that a consumer has handled.
pub(super) struct Handled<'a> {
    pub(super) at: &'a Position,
    pub(super) key: Option<&'a [u8]>,
    pub(super) id: &'a [u8],
    pub(super) handled_at: Option<SystemTime>,
    /// When a rerun last handled a message with its id.
    pub(super) rerun_at: Option<SystemTime>,
    /// False if a window has accepted its id more than once.
    pub(super) is_only: bool,
}

/// The consumer's searches in the partitions of these records, oldest first.
pub(super) async fn read(
    database: &Database,
    consumer: &str,
    found: &[Found],
) -> Result<Vec<Search>> {
    let positions = found.iter().filter_map(|found| found.position.as_ref());
    let partitions = positions.map(|at| (&*at.topic, at.partition)).unzip();
    let rows = traced::searches(database, consumer, partitions).await?;
    rows.iter().map(Search::from_row).collect()
}

/// One step for each rerun of the record. `rows` are those that have it queued, failed or discarded.
pub(super) fn steps(searches: &[Search], record: &Handled<'_>, rows: &[&Stored]) -> Vec<Step> {
    use StepState::*;

    let row_of = |search: &Search| rows.iter().find(|row| row.rerun == Some(search.rerun));
    let own = searches.iter();
    let own: Vec<_> = own.filter(|search| search.selects(record)).collect();
    let was_queued = |search: &Search| record.at.offset < search.next_offset;
    let may_have_run: Vec<_> = (own.iter())
        .filter(|search| was_queued(search) && row_of(search).is_none())
        .filter(|search| record.rerun_at >= Some(search.requested_at))
        .map(|search| search.rerun)
        .collect();
    let last_time = record.rerun_at.filter(|_| record.is_only);
    let step = |search: &&Search| {
        if let Some(row) = row_of(search) {
            return row.step.clone();
        }
        let is_last = may_have_run.last() == Some(&search.rerun);
        let is_sole = is_last && may_have_run.len() == 1 && record.is_only;
        let waits = search.problem.as_deref().unwrap_or("it is not queued yet");
        let (state, what) = match (may_have_run.contains(&search.rerun), search.cancelled) {
            (true, true) if !is_sole => (
                Cancelled,
                "it was cancelled, and the inbox cannot tell whether this message had run by then",
            ),
            (true, _) => (Reprocessed, ""),
            (false, true) => (Cancelled, "it was cancelled before this message ran"),
            (false, false) if search.done || was_queued(search) => {
                (Unknown, "the inbox has no record that this message ran")
            }
            (false, false) => (Waiting, waits),
        };
        let at = last_time.filter(|_| is_last && state == Reprocessed);
        Step::new(Place::Consumer, state, at).with_detail(of_rerun(search.rerun, what))
    };
    let mut steps: Vec<_> = own.iter().map(step).collect();
    // Clocks that have stepped, or a changed id source, can hide which rerun it was.
    if may_have_run.is_empty() && last_time.is_some() {
        steps.insert(0, Step::new(Place::Consumer, Reprocessed, last_time));
    }
    let is_shown = |row: &Stored| own.iter().any(|search| row.rerun == Some(search.rerun));
    let others = rows.iter().filter(|row| !is_shown(row));
    steps.extend(others.map(|row| row.step.clone()));
    steps
}

impl Search {
    fn selects(&self, record: &Handled<'_>) -> bool {
        let at = record.at;
        let was_handled =
            (record.handled_at).map_or(at.offset < self.reached, |time| time <= self.requested_at);
        (&self.topic, self.partition) == (&at.topic, at.partition)
            && (self.start_offset..self.end_offset.unwrap_or(i64::MAX)).contains(&at.offset)
            && self.filter.fits(record.key, at.time)
            && (self.message_id.as_deref()).is_none_or(|id| id == record.id)
            && was_handled
    }

    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            rerun: row.named("id")?,
            requested_at: row.named("requested_at")?,
            cancelled: row.named("cancelled")?,
            filter: Filter {
                key: row.named("key")?,
                since_ms: row.named("since_ms")?,
                until_ms: row.named("until_ms")?,
            },
            message_id: row.named("message_id")?,
            topic: row.named("topic")?,
            partition: row.named("partition")?,
            reached: row.named("reached")?,
            start_offset: row.named("start_offset")?,
            next_offset: row.named("next_offset")?,
            end_offset: row.named("end_offset")?,
            done: row.named("done")?,
            problem: row.named("problem")?,
        })
    }
}
