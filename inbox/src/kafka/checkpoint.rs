//! A partition's progress at one moment, and how that is stored in Postgres.

use super::{gaps::announce, partition::Partition};
use crate::{
    error::{Error, ErrorKind},
    runtime::Context,
    store::{
        gaps::{self, Gap},
        handle::STATEMENT_TIMEOUT,
        offsets::{
            landmarks::{self, Landmarks},
            progress::{self, Advance},
        },
    },
};

#[derive(Clone)]
pub(super) struct Checkpoint {
    pub(super) advance: Advance,
    pub(super) landmarks: Landmarks,
    /// Written in the same transaction, so that no stored offset ever passes a gap that is not on record.
    pub(super) gaps: Vec<Gap>,
}

impl Checkpoint {
    pub(super) fn of(partition: &Partition) -> Self {
        let (next_offset, continuity) = (
            partition.offsets.committable(),
            &partition.source.continuity,
        );
        Self {
            advance: Advance {
                topic: partition.topic.clone(),
                partition: partition.number,
                topic_id: continuity.topic_id,
                stored_before: partition.stored,
                next_offset,
                caught_up_at: None,
            },
            landmarks: partition.landmarks(),
            gaps: continuity.gaps.clone(),
        }
    }
}

/// Stores all of `checkpoints` or none. `leaving` marks an orderly hand-over.
pub(super) async fn store(
    context: &Context,
    checkpoints: &[Checkpoint],
    leaving: bool,
) -> Result<(), Error> {
    let (store, history_changed) = (&context.store, &context.outages.history_changed);
    if history_changed.is_cancelled() {
        let problem = "this session's progress may have been lost";
        return Err(Error::new(ErrorKind::Unavailable, problem));
    }
    let advances: Vec<_> = checkpoints.iter().map(|c| &c.advance).collect();
    let seen: Vec<_> = checkpoints
        .iter()
        .map(|c| (&*c.advance.topic, c.advance.partition, &c.landmarks))
        .collect();
    store
        .pool
        .transaction(STATEMENT_TIMEOUT, async |tx| {
            if !progress::advance(store, tx, &advances, leaving).await? {
                history_changed.cancel();
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "the offsets stored in Postgres went backwards, or are about another topic",
                ));
            }
            landmarks::note(store, tx, &seen).await?;
            for Checkpoint { advance, gaps, .. } in checkpoints {
                for gap in gaps {
                    let partition = (&*advance.topic, advance.partition);
                    gaps::record(store, tx, partition, advance.topic_id, *gap).await?;
                }
            }
            Ok(())
        })
        .await?;
    for Checkpoint { advance, gaps, .. } in checkpoints {
        for gap in gaps {
            announce(context, &advance.topic, advance.partition, *gap);
        }
        if leaving {
            let partition = (advance.topic.to_string(), advance.partition);
            context.crash_guard.forget_starts(&partition);
        }
    }
    Ok(())
}
