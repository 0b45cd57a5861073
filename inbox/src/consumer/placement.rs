//! Decides where a newly assigned partition starts, from the group's offset and the note in Postgres.

use std::ops::Range;

use uuid::Uuid;

use super::notes::Note;

/// A topic, as Kafka describes it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Topic {
    /// Nil if the brokers give topics no id.
    pub(super) id: Uuid,
    pub(super) partitions: i32,
}

/// The group's offset for a partition.
#[derive(Clone, Copy, Debug)]
pub(super) struct Commit {
    pub(super) offset: i64,
    pub(super) epoch: Option<i32>,
    /// Whether this consumer made it, rather than an operator or an earlier service.
    pub(super) ours: bool,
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
}

impl Start {
    pub(super) fn at(offset: i64) -> Self {
        Self {
            offset,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Plan {
    At(Start),
    /// Wherever the log begins. What it held before is none of this consumer's business.
    First,
    /// The database went back to `noted`, and the work from there to `committed` must be redone.
    Redo {
        noted: i64,
        committed: i64,
    },
    /// The database has never seen a partition that this consumer has committed for.
    Unknown,
    /// The group has no offset, and nothing tells whether the note is about this very topic.
    Unsure(i64),
}

/// Whether two ids are known to be those of different topics.
pub(super) fn differ(one: Uuid, other: Uuid) -> bool {
    one != other && !one.is_nil() && !other.is_nil()
}

/// `added_later` is whether a partition without a note is younger than this consumer's first start.
pub(super) fn plan(
    commit: Option<Commit>,
    note: Option<Note>,
    topic_id: Uuid,
    added_later: bool,
) -> Plan {
    let at = |offset, noted| Start {
        handled_until: noted,
        ..Start::at(offset)
    };
    let moved = |offset, noted| Start {
        skipped: noted..offset,
        ..at(offset, noted)
    };
    let Some(note) = note else {
        return match commit {
            Some(commit) if commit.ours => Plan::Unknown,
            Some(commit) => Plan::At(at(commit.offset, 0)),
            None if added_later => Plan::At(at(0, 0)),
            None => Plan::First,
        };
    };
    let noted = note.next_offset;
    if differ(note.topic_id, topic_id) {
        // A commit names its topic only by name, so one of ours may be about the earlier topic.
        return Plan::At(match commit {
            Some(commit) if !commit.ours => moved(commit.offset, 0),
            _ => at(0, 0),
        });
    }
    match commit {
        None if note.topic_id.is_nil() || topic_id.is_nil() => Plan::Unsure(noted),
        None => Plan::At(at(noted, noted)),
        Some(commit) if !commit.ours => Plan::At(moved(commit.offset, noted)),
        Some(commit) if commit.offset > noted => Plan::Redo {
            noted,
            committed: commit.offset,
        },
        Some(commit) => Plan::At(Start {
            epoch: commit.epoch,
            ..at(commit.offset, noted)
        }),
    }
}
