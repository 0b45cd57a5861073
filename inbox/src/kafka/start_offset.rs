//! Decides where a newly assigned partition starts, from the group's offset and the one stored in Postgres.

use std::ops::Range;

use uuid::Uuid;

use crate::store::offsets::{
    landmarks::{Landmarks, Place},
    progress::StoredOffset,
};

/// Who made a commit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Signer {
    /// An operator, or an earlier service.
    Other,
    /// This consumer, in the form of schema 2. Its releases know no other, so the partition keeps it.
    Plain,
    /// This consumer, which began at this offset.
    From(i64),
    /// A consumer of this name on another database.
    Elsewhere,
}

/// The group's offset for a partition.
#[derive(Clone, Copy, Debug)]
pub(super) struct Commit {
    pub(super) offset: i64,
    pub(super) epoch: Option<i32>,
    pub(super) signer: Signer,
}

impl Commit {
    pub(super) fn is_ours(&self) -> bool {
        self.signer != Signer::Other
    }
}

/// Where a partition starts.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Start {
    pub(super) offset: i64,
    pub(super) epoch: Option<i32>,
    /// The records below this are known to be handled.
    pub(super) handled_until: i64,
    /// What another client has moved the group past.
    pub(super) skipped: Range<i64>,
    /// What the partition's last owner had seen.
    pub(super) seen: Option<Box<Landmarks>>,
    /// Whether its commits are to be [plain](Signer::Plain).
    pub(super) signs_plainly: bool,
}

impl Start {
    pub(super) fn at(offset: i64) -> Self {
        Self {
            offset,
            ..Self::default()
        }
    }

    /// As much of what was seen as holds for this topic and this start.
    pub(super) fn landmarks(&self, topic_id: Uuid) -> Landmarks {
        let seen = self.seen.as_ref().filter(|seen| seen.topic_id == topic_id);
        let read = seen.filter(|seen| self.offset <= seen.next.offset);
        Landmarks {
            topic_id,
            next: Place {
                offset: self.offset,
                epoch: self.epoch.or(read.and_then(|read| read.next.epoch)),
            },
            ends: seen.map(|seen| seen.ends.clone()).unwrap_or_default(),
            record: read.and_then(|read| read.record),
            read_until: read.and_then(|read| read.read_until),
            unfinished: read.and_then(|read| read.unfinished),
            forgotten: read.and_then(|read| read.forgotten),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Plan {
    At(Start),
    /// Wherever the log begins. What it held before is none of this consumer's business.
    First,
    /// The database went back, and the work between these offsets must be redone.
    Redo {
        from: i64,
        committed: i64,
    },
    /// This consumer has committed, but the database has no offset, and nothing tells where it began.
    Unknown,
    /// The group has no offset, and nothing tells whether the stored one is about this very topic.
    Unsure(i64),
}

/// Whether two ids are known to be those of different topics.
pub(super) fn differ(one: Uuid, other: Uuid) -> bool {
    one != other && !one.is_nil() && !other.is_nil()
}

/// `added_later` is whether a partition without a stored offset is younger than this consumer's first start.
pub(super) fn plan(
    commit: Option<Commit>,
    row: Option<&StoredOffset>,
    topic_id: Uuid,
    added_later: bool,
) -> Plan {
    let at = |offset, stored| Start {
        handled_until: stored,
        ..Start::at(offset)
    };
    let moved = |offset, stored| Start {
        skipped: stored..offset,
        ..at(offset, stored)
    };
    let Some(row) = row else {
        let Some(commit) = commit else {
            return match added_later {
                true => Plan::At(at(0, 0)),
                false => Plan::First,
            };
        };
        let redo = |from: i64| Plan::Redo {
            from: from.min(commit.offset),
            committed: commit.offset,
        };
        return match commit.signer {
            Signer::Other if added_later => Plan::At(moved(commit.offset, 0)),
            Signer::Other => Plan::At(at(commit.offset, 0)),
            Signer::From(_) | Signer::Plain if added_later => redo(0),
            Signer::From(origin) => redo(origin),
            Signer::Plain | Signer::Elsewhere => Plan::Unknown,
        };
    };
    let stored = row.next_offset;
    if differ(row.topic_id, topic_id) {
        // A commit names its topic only by name, so one of ours may be about the earlier topic.
        return Plan::At(match commit {
            Some(commit) if !commit.is_ours() => moved(commit.offset, 0),
            _ => at(0, 0),
        });
    }
    // After a truncation, later work can lie at a lower offset.
    let is_ahead = |commit: Commit| {
        commit.offset > stored || row.epoch().is_some() && commit.epoch > row.epoch()
    };
    match commit {
        None if row.topic_id.is_nil() || topic_id.is_nil() => Plan::Unsure(stored),
        None => Plan::At(at(stored, stored)),
        Some(commit) if !commit.is_ours() => Plan::At(moved(commit.offset, stored)),
        Some(commit) if is_ahead(commit) => Plan::Redo {
            from: stored,
            committed: commit.offset,
        },
        Some(commit) => Plan::At(Start {
            epoch: commit.epoch,
            ..at(commit.offset, stored)
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: Uuid = Uuid::from_u128(1);

    /// The plan for a partition that Postgres has at 10, under the id `TOPIC`.
    fn plan_for(commit: Option<(i64, bool)>, topic_id: Uuid) -> Plan {
        let row = StoredOffset {
            next_offset: 10,
            topic_id: TOPIC,
            first_partitions: None,
            landmarks: None,
        };
        let commit = commit.map(|(offset, ours)| Commit {
            offset,
            epoch: None,
            signer: if ours { Signer::Plain } else { Signer::Other },
        });
        plan(commit, Some(&row), topic_id, false)
    }

    #[test]
    fn only_another_clients_commit_moves_a_start_past_postgres_and_that_is_a_gap() {
        for topic_id in [TOPIC, Uuid::from_u128(2)] {
            let handled = if topic_id == TOPIC { 10 } else { 0 };
            for commit in [None, Some((5, true)), Some((10, true)), Some((20, true))] {
                match plan_for(commit, topic_id) {
                    Plan::At(Start { offset, .. }) | Plan::Redo { from: offset, .. } => {
                        assert!(offset <= handled, "{commit:?}")
                    }
                    other => panic!("{other:?}"),
                }
            }
            let moved = plan_for(Some((20, false)), topic_id);
            assert!(matches!(moved, Plan::At(start) if start.skipped == (handled..20)));
        }
        assert_eq!(plan_for(None, Uuid::nil()), Plan::Unsure(10));
    }

    #[test]
    fn a_younger_partition_is_redone_whole_since_the_gap_before_its_origin_is_lost_too() {
        let commit = Commit {
            offset: 20,
            epoch: None,
            signer: Signer::From(5),
        };
        for (added_later, from) in [(false, 5), (true, 0)] {
            let (found, committed) = (plan(Some(commit), None, TOPIC, added_later), 20);
            assert_eq!(found, Plan::Redo { from, committed });
        }
    }
}
