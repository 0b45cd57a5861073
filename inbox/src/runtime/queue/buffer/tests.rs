//! The buffer against a plain model, under any interleaving of reads, jobs and rebalances.

use std::collections::BTreeSet;

use proptest::{collection::vec, option, prelude::*, sample::Index, test_runner::RngSeed};

use super::*;

const LIMIT: Load = Load {
    messages: 12,
    bytes: usize::MAX,
};

#[derive(Clone, Debug)]
enum Action {
    Read {
        partition: usize,
        key: Option<u64>,
        gap: i64,
    },
    Marker {
        partition: usize,
    },
    Take,
    Finish(Index),
    PutBack(Index, bool),
    Reassign {
        partition: usize,
    },
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let action = prop_oneof![
        8 => (0..2usize, option::of(1000..1003u64), 0..3i64)
            .prop_map(|(partition, key, gap)| Action::Read { partition, key, gap }),
        1 => (0..2usize).prop_map(|partition| Action::Marker { partition }),
        5 => Just(Action::Take),
        4 => any::<Index>().prop_map(Action::Finish),
        2 => any::<(Index, bool)>().prop_map(|(job, first)| Action::PutBack(job, first)),
        1 => (0..2usize).prop_map(|partition| Action::Reassign { partition }),
    ];
    vec(action, 0..200)
}

#[derive(Default)]
struct Model {
    next: i64,
    /// Offset and key.
    unfinished: BTreeSet<(i64, Option<u64>)>,
}

struct Run {
    buffer: Buffer<()>,
    model: [Model; 2],
    jobs: Vec<Job>,
    batch: usize,
}

impl Run {
    fn assignment(&self, partition: usize) -> AssignmentId {
        self.buffer.assignment("t", partition as i32).unwrap()
    }

    fn apply(&mut self, action: Action) {
        match action {
            Action::Read {
                partition,
                key,
                gap,
            } if self.buffer.pressure(self.assignment(partition), LIMIT) < 1.0 => {
                let model = &mut self.model[partition];
                let offset = model.next + gap;
                model.next = offset + 1;
                model.unfinished.insert((offset, key));
                let record = Record {
                    topic: "t".into(),
                    partition: partition as i32,
                    offset,
                    ..Record::default()
                };
                self.buffer.push(Arc::new(record), key, self.batch);
            }
            Action::Marker { partition } => {
                self.model[partition].next += 1;
                let assignment = self.assignment(partition);
                self.buffer
                    .partitions
                    .get_mut(&assignment)
                    .unwrap()
                    .offsets
                    .skipped_to(self.model[partition].next);
            }
            Action::Take => self.jobs.extend(self.buffer.take()),
            Action::Finish(job) if !self.jobs.is_empty() => {
                let job = self.jobs.swap_remove(job.index(self.jobs.len()));
                self.finish(&job);
            }
            Action::PutBack(job, first) if !self.jobs.is_empty() => {
                let mut job = self.jobs.swap_remove(job.index(self.jobs.len()));
                job.entries
                    .iter_mut()
                    .for_each(|entry| entry.batch_limit = entry.batch_limit.div_ceil(2));
                self.buffer.put_back(job, first);
            }
            Action::Reassign { partition } => {
                let start = self.buffer.partitions[&self.assignment(partition)]
                    .offsets
                    .committable();
                self.model[partition] = Model {
                    next: start,
                    ..Model::default()
                };
                self.buffer
                    .assign(Partition::new("t".into(), partition as i32, start, ()));
            }
            _ => {}
        }
    }

    fn finish(&mut self, job: &Job) {
        assert!(
            job.entries
                .iter()
                .all(|entry| job.entries.len() <= entry.batch_limit)
        );
        for entry in &job.entries {
            let partition = entry.record.partition as usize;
            if entry.lane.0 == self.assignment(partition) {
                let unfinished = &mut self.model[partition].unfinished;
                let this = *unfinished
                    .iter()
                    .find(|(offset, _)| *offset == entry.record.offset)
                    .expect("ran twice");
                let overtaken = unfinished
                    .range(..this)
                    .any(|(_, key)| key.is_some() && *key == this.1);
                assert!(
                    !overtaken,
                    "offset {} passed an earlier one of its key",
                    this.0
                );
                unfinished.remove(&this);
            }
        }
        self.buffer.finish(job);
    }

    fn check(&self) {
        for (partition, model) in self.model.iter().enumerate() {
            let expected = model
                .unfinished
                .first()
                .map_or(model.next, |(offset, _)| *offset);
            assert_eq!(
                self.buffer.partitions[&self.assignment(partition)]
                    .offsets
                    .committable(),
                expected
            );
            assert!(
                !model.unfinished.is_empty()
                    || self.buffer.pressure(self.assignment(partition), LIMIT) == 0.0
            );
        }
        let buffered: usize = self.model.iter().map(|model| model.unfinished.len()).sum();
        assert_eq!(self.buffer.load.messages, buffered);
        assert!(buffered <= LIMIT.messages);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

    #[test]
    fn keys_stay_in_order_and_no_offset_is_committed_early(actions in actions(), batch in 1..6usize) {
        let mut run = Run { buffer: Buffer::new(), model: Default::default(), jobs: Vec::new(), batch };
        for number in 0..2 {
            run.buffer.assign(Partition::new("t".into(), number, 0, ()));
        }
        for action in actions {
            run.apply(action);
            run.check();
        }
        while let Some(job) = run.jobs.pop().or_else(|| run.buffer.take()) {
            run.finish(&job);
            run.check();
        }
        prop_assert!(run.model.iter().all(|model| model.unfinished.is_empty()));
        prop_assert!(run.buffer.lanes.is_empty());
    }
}

fn buffer_with(partitions: i32, records: usize, bytes: usize) -> Buffer<()> {
    let mut buffer = Buffer::new();
    for number in 0..partitions {
        buffer.assign(Partition::new("t".into(), number, 0, ()));
    }
    let record = Arc::new(Record {
        topic: "t".into(),
        payload: Some(vec![0; bytes]),
        ..Record::default()
    });
    for _ in 0..records {
        buffer.push(record.clone(), None, 1000);
    }
    buffer
}

#[test]
fn a_batch_of_large_records_ends_early() {
    for (bytes, taken) in [(100, 100), (JOB_BYTES / 4, 4), (JOB_BYTES * 2, 1)] {
        let job = buffer_with(1, 100, bytes).take().unwrap();
        assert_eq!(job.entries.len(), taken);
    }
}

#[test]
fn refused_partitions_go_on_in_turn_and_small_records_at_once() {
    const MIB: usize = 1 << 20;
    let limit = Load {
        messages: 1000,
        bytes: 64 * MIB,
    };
    let mut buffer = buffer_with(3000, 65, MIB);
    let now = std::time::Instant::now();
    for (number, waited, bytes) in [
        (1, 1, 2 * MIB),
        (2, 3, 2 * MIB),
        (3, 2, 2 * MIB),
        (4, 0, 100),
    ] {
        let since = now - std::time::Duration::from_millis(waited);
        buffer.find("t", number).unwrap().1.refused = Some((since, bytes));
    }
    let still_waiting = |buffer: &mut Buffer<()>, now| {
        buffer.end_refusals(limit, now);
        let waiting = buffer.partitions.values().filter(|p| p.refused.is_some());
        waiting
            .map(|partition| partition.number)
            .collect::<Vec<_>>()
    };
    assert_eq!(still_waiting(&mut buffer, now), [1, 2, 3]);
    let job = buffer.take().unwrap();
    buffer.finish(&job);
    assert_eq!(still_waiting(&mut buffer, now), [1]);

    // The room is kept for those two, even from a partition whose broker answers sooner.
    assert_eq!(still_waiting(&mut buffer, now), [1]);
    for (number, is_taken) in [(5, false), (2, true)] {
        let assignment = buffer.assignment("t", number).unwrap();
        assert_eq!(buffer.takes(assignment, 2 * MIB, limit), is_taken);
    }
    assert_eq!(still_waiting(&mut buffer, now + RESERVATION), [0; 0]);

    // A record that comes late still finds the room, though that is kept for others by now.
    let [late, other] = [3, 6].map(|number| buffer.assignment("t", number).unwrap());
    buffer.find("t", 5).unwrap().1.refused = Some((now, 2 * MIB));
    assert_eq!(still_waiting(&mut buffer, now + RESERVATION), [0; 0]);
    assert!(!buffer.takes(other, 2 * MIB, limit));
    assert!(buffer.takes(late, 2 * MIB, limit));
}
