//! The records that are read and not yet durable, and which of them may run now.
//!
//! Records that must stay in order share a *lane*. At most one job at a time holds a lane.

#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashMap, VecDeque, hash_map},
    sync::Arc,
    time::{Duration, Instant},
};

use oncebox_core::time::now_millis;

use super::{
    job::{AssignmentId, Entry, Job, LaneId},
    partition::{Load, Partition},
};
use crate::record::Record;

/// A batch ends once it has this much, since a handler and its connection may each keep a copy.
const JOB_BYTES: usize = 4 << 20;
/// However small the buffer is, a few partitions that are stuck on the largest events do not fill it.
const LOWEST_CEILING: usize = 32 << 20;
/// How long room is kept for a record that is being fetched again. It may be gone from the log.
const RESERVATION: Duration = Duration::from_secs(3);

pub(crate) struct Buffer<S> {
    pub(crate) partitions: BTreeMap<AssignmentId, Partition<S>>,
    assignments: HashMap<Arc<str>, HashMap<i32, AssignmentId>>,
    /// A lane is here while it has records waiting or a job holds it.
    lanes: HashMap<LaneId, VecDeque<Entry>>,
    /// The lanes with records waiting and no job, oldest first.
    ready: BinaryHeap<Reverse<(u64, LaneId)>>,
    load: Load,
    /// Since when room is kept for a refused partition's next record, and how many bytes: 0 once it is late.
    reserved: HashMap<AssignmentId, (Instant, usize)>,
    counter: u64,
}

impl<S> Buffer<S> {
    pub(crate) fn new() -> Self {
        Self {
            partitions: BTreeMap::new(),
            assignments: HashMap::new(),
            lanes: HashMap::new(),
            ready: BinaryHeap::new(),
            load: Load::default(),
            reserved: HashMap::new(),
            counter: 0,
        }
    }

    pub(crate) fn assign(&mut self, partition: Partition<S>) {
        self.revoke(&partition.topic, partition.number);
        let assignment = self.next_number();
        self.assignments
            .entry(partition.topic.clone())
            .or_default()
            .insert(partition.number, assignment);
        self.partitions.insert(assignment, partition);
    }

    /// Forgets a partition and its waiting records. Jobs that have begun may run to their end.
    pub(crate) fn revoke(&mut self, topic: &str, number: i32) -> Option<Partition<S>> {
        let assignment = self.assignments.get_mut(topic)?.remove(&number)?;
        let partition = self.partitions.remove(&assignment)?;
        self.load.subtract(partition.load);
        self.reserved.remove(&assignment);
        self.lanes.retain(|lane, _| lane.0 != assignment);
        self.ready.retain(|Reverse((_, lane))| lane.0 != assignment);
        Some(partition)
    }

    pub(crate) fn assignment(&self, topic: &str, number: i32) -> Option<AssignmentId> {
        self.assignments.get(topic)?.get(&number).copied()
    }

    pub(crate) fn find(
        &mut self,
        topic: &str,
        number: i32,
    ) -> Option<(AssignmentId, &mut Partition<S>)> {
        let assignment = self.assignment(topic, number)?;
        Some((assignment, self.partitions.get_mut(&assignment)?))
    }

    /// The partitions whose set-aside messages this instance runs.
    pub(crate) fn served_partitions(&self) -> Vec<(Arc<str>, i32)> {
        let mut served = Vec::new();
        for partition in self.partitions.values() {
            let numbers = partition.stands_in_for.iter().chain([&partition.number]);
            served.extend(numbers.map(|number| (partition.topic.clone(), *number)));
        }
        served
    }

    /// Whether a partition is among [those](Self::served_partitions).
    pub(crate) fn serves(&self, topic: &str, number: i32) -> bool {
        let stands_in = |p: &Partition<S>| *p.topic == *topic && p.stands_in_for.contains(&number);
        self.assignment(topic, number).is_some() || self.partitions.values().any(stands_in)
    }

    /// Adds a record behind the others with its `order_key`, if it has one.
    pub(crate) fn push(
        &mut self,
        record: Arc<Record>,
        order_key: Option<u64>,
        batch_limit: usize,
    ) -> Option<AssignmentId> {
        let assignment = self.assignment(&record.topic, record.partition)?;
        let arrival = self.next_number();
        let lane = (assignment, order_key.unwrap_or(arrival));
        let entry = Entry {
            batch_limit,
            lane,
            arrival,
            ..Entry::new(record, None)
        };
        let partition = self.partitions.get_mut(&assignment)?;
        // A timestamp in the future must not hide how long the record waits here.
        let time = now_millis().min(entry.record.time.unwrap_or(i64::MAX));
        partition.offsets.received(&entry.record, arrival, time);
        partition.load.add(Load::of(&entry.record));
        self.load.add(Load::of(&entry.record));
        match self.lanes.entry(lane) {
            hash_map::Entry::Occupied(waiting) => waiting.into_mut().push_back(entry),
            hash_map::Entry::Vacant(vacant) => {
                vacant.insert(VecDeque::from([entry]));
                self.ready.push(Reverse((arrival, lane)));
            }
        }
        Some(assignment)
    }

    /// `None` if nothing with this `order_key` runs or waits. Otherwise the arrival number of the
    /// record that is next in its lane, if there is one.
    pub(crate) fn next_in_lane(&self, record: &Record, order_key: u64) -> Option<Option<u64>> {
        let assignment = self.assignment(&record.topic, record.partition)?;
        let waiting = self.lanes.get(&(assignment, order_key))?;
        Some(waiting.front().map(|entry| entry.arrival))
    }

    pub(crate) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(crate) fn take(&mut self) -> Option<Job> {
        let (mut job, mut limit, mut bytes) = (Job::default(), usize::MAX, 0);
        while let Some(&Reverse((_, lane))) = self.ready.peek() {
            let watched = self.partitions[&lane.0].is_watched();
            let limit_of = |entry: &Entry| if watched { 1 } else { entry.batch_limit };
            let waiting = self.lanes.get_mut(&lane).expect("a ready lane has records");
            let before = job.entries.len();
            while let Some(entry) = waiting.pop_front_if(|entry| {
                job.entries.len() < limit.min(limit_of(entry)) && bytes < JOB_BYTES
            }) {
                bytes += Load::of(&entry.record).bytes;
                limit = limit.min(limit_of(&entry));
                job.entries.push(entry);
            }
            if job.entries.len() == before {
                break;
            }
            job.watched = watched;
            job.lanes.push(lane);
            self.ready.pop();
        }
        job.entries.sort_unstable_by_key(|entry| entry.arrival);
        (!job.entries.is_empty()).then_some(job)
    }

    /// The job's records are durable in Postgres.
    pub(crate) fn finish(&mut self, job: &Job) {
        for entry in &job.entries {
            if let Some(partition) = self.partitions.get_mut(&entry.lane.0) {
                partition
                    .offsets
                    .finished(entry.record.offset, entry.arrival);
                partition.load.subtract(Load::of(&entry.record));
                self.load.subtract(Load::of(&entry.record));
            }
        }
        for lane in &job.lanes {
            self.release(*lane, None);
        }
    }

    /// Returns records to the front of their lanes. Unless `first`, those lanes queue behind all
    /// others, so that records which keep failing cannot starve the rest.
    pub(crate) fn put_back(&mut self, job: Job, first: bool) {
        for entry in job.entries.into_iter().rev() {
            if let Some(waiting) = self.lanes.get_mut(&entry.lane) {
                waiting.push_front(entry);
            }
        }
        for lane in job.lanes {
            let turn = (!first).then(|| self.next_number());
            self.release(lane, turn);
        }
    }

    fn release(&mut self, lane: LaneId, turn: Option<u64>) {
        match self.lanes.get(&lane).and_then(VecDeque::front) {
            Some(entry) => self
                .ready
                .push(Reverse((turn.unwrap_or(entry.arrival), lane))),
            None => drop(self.lanes.remove(&lane)),
        }
    }

    /// At 1 or more, the partition must not be read further.
    ///
    /// Half of `limit` is for whoever comes first, and the other half is shared out evenly. So a
    /// stuck partition cannot stop the others. The total stays within `limit`, but for the last
    /// record of each partition.
    pub(crate) fn pressure(&self, assignment: AssignmentId, limit: Load) -> f64 {
        let own = self
            .partitions
            .get(&assignment)
            .map_or(0.0, |partition| partition.load.share_of(limit));
        2.0 * self
            .load
            .share_of(limit)
            .min(own * self.partitions.len() as f64)
    }

    /// Whether a partition's next record may come in. That uses up any room that was kept for it.
    pub(crate) fn takes(&mut self, assignment: AssignmentId, bytes: usize, limit: Load) -> bool {
        match self.reserved.remove(&assignment) {
            Some((_, 1..)) => true,
            // If every fetch is late, each record would otherwise find its room kept for the next.
            Some((_, 0)) if self.load.bytes < ceiling(limit) => {
                self.reserved.values_mut().for_each(|(_, kept)| *kept = 0);
                true
            }
            _ => self.has_room(assignment, bytes, limit),
        }
    }

    /// At its ceiling, the buffer takes nothing beyond a partition's share. With large records and many
    /// partitions, the last ones of each would otherwise add up to many times `limit`.
    fn has_room(&self, assignment: AssignmentId, bytes: usize, limit: Load) -> bool {
        let reserved: usize = self.reserved.values().map(|(_, bytes)| bytes).sum();
        self.load.bytes + reserved < ceiling(limit)
            || self.partitions[&assignment].load.bytes + bytes
                <= limit.bytes / 2 / self.partitions.len()
    }

    /// Ends the wait of as many refused partitions as there is room for, the longest wait first, and keeps
    /// that room for them. Any others would fetch their records only to drop them again.
    pub(crate) fn end_refusals(&mut self, limit: Load, now: Instant) {
        let late = (self.reserved.values_mut()).filter(|(since, _)| now - *since >= RESERVATION);
        late.for_each(|(_, kept)| *kept = 0);
        let mut waiting: Vec<_> = (self.partitions.iter())
            .filter_map(|(assignment, partition)| Some((partition.refused?, *assignment)))
            .collect();
        waiting.sort_unstable();
        for ((_, bytes), assignment) in waiting {
            if self.has_room(assignment, bytes, limit) {
                self.reserved.insert(assignment, (now, bytes));
                self.partitions
                    .entry(assignment)
                    .and_modify(|partition| partition.refused = None);
            }
        }
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }
}

fn ceiling(limit: Load) -> usize {
    limit.bytes.max(LOWEST_CEILING)
}
