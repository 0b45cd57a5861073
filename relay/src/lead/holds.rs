//! Records holds. It is done in recovery, when no batch on its way can contain their events.

use super::leader::Leader;
use crate::{
    fault::Fault,
    publish::{Publisher, Worker},
    refusal::Holds,
    store::{LeasedOutbox, Store},
};

/// A bug can give every event a topic of its own.
const MOST_TOPICS_LOGGED: usize = 10;
/// Reading a row's topic costs a fraction of claiming it.
const BATCHES_AHEAD: u32 = 4;

/// Holds the unusable topics of the next rows without fetching them, so that a flood of large
/// events for missing topics does not spoil batch after batch.
pub(super) async fn hold_topics_ahead(
    leader: &mut Leader,
    store: &Store,
    outbox: &mut LeasedOutbox<'_>,
    worker: &Worker<Publisher>,
) -> Result<(), Fault> {
    let Some(after_seq) = leader.look_ahead_from.take() else {
        return Ok(());
    };
    let rows = leader.postgres_steps.rows() * BATCHES_AHEAD;
    let topics = async { Ok(store.pending_topics(after_seq, rows).await?) };
    let mut topics = leader.postgres_steps.time(topics).await?;
    topics.retain(|topic| !leader.held_topics.contains(topic));
    let unusable = worker.ask(move |publisher| publisher.unusable_topics(&topics));
    let holds = Holds {
        topics: outbox.renewing(unusable).await?,
        ..Holds::default()
    };
    record_holds(leader, outbox, holds).await
}

pub(super) async fn record_holds(
    leader: &mut Leader,
    outbox: &mut LeasedOutbox<'_>,
    holds: Holds,
) -> Result<(), Fault> {
    let (rows, steps) = (
        leader.postgres_steps.rows() as usize,
        &leader.postgres_steps,
    );
    for events in holds.events.chunks(rows) {
        steps.time(outbox.hold(events, &[])).await?;
    }
    for topics in holds.topics.chunks(rows) {
        steps.time(outbox.hold(&[], topics)).await?;
    }
    let see = leader.config.schema.command("failed list");
    if let Some(first) = holds.events.first() {
        let events = holds.events.len();
        tracing::warn!(events, first = %first.id, error = first.error, "holding events and their keys: see `{see}`");
    }
    for held in holds.topics.iter().take(MOST_TOPICS_LOGGED) {
        let (topic, error) = (&held.topic, &held.error);
        tracing::warn!(topic, error, "holding a topic until it can be used");
    }
    if holds.topics.len() > MOST_TOPICS_LOGGED {
        let topics = holds.topics.len() - MOST_TOPICS_LOGGED;
        tracing::warn!(topics, "holding more topics: see `{see}`");
    }
    for held in holds.topics {
        leader.held_topics.add(held.topic);
    }
    Ok(())
}

pub(super) async fn load_held_topics(leader: &mut Leader, store: &Store) -> Result<(), Fault> {
    let (rows, mut held) = (leader.postgres_steps.rows(), Vec::new());
    loop {
        let page = async { Ok(store.held_topics(held.last(), rows).await?) };
        let page = leader.postgres_steps.time(page).await?;
        let is_last = page.len() < rows as usize;
        held.extend(page);
        if is_last {
            leader.held_topics.replace(held);
            return Ok(());
        }
    }
}
