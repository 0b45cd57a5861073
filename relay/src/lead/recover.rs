//! The start of every term: fence the last producer, and find out what it got into Kafka.

use std::{collections::HashMap, sync::Arc};

use oncebox_connect::kafka::MarkerTopic;

use super::{
    doubts::{Resolver, Unresolved},
    leader::Leader,
};
use crate::{
    Delivery,
    doubt::Doubt,
    fault::{Fault, step},
    publish::{Guard, Marker, Publisher, Worker},
    store::{Lease, LeasedOutbox, State, Store},
};

/// A recovered leader's means of publishing.
pub(super) struct Recovered {
    pub(super) worker: Worker<Publisher>,
    /// `None` for at-least-once delivery.
    pub(super) marker_name: Option<String>,
    /// Their topics are held.
    pub(super) doubts: Arc<[Doubt]>,
}

pub(super) async fn recover(
    leader: &mut Leader,
    store: &Store,
    outbox: &mut LeasedOutbox<'_>,
    lease: &Lease,
    guard: Option<Guard>,
) -> Result<Recovered, Fault> {
    step("lease_taken");
    let (claimed, others): (Vec<_>, Vec<_>) = (store.recorded_batches().await?.into_iter())
        .partition(|batch| batch.state == State::Claimed);
    let marker_name = (leader.config.delivery == Delivery::ExactlyOnce).then(|| {
        leader
            .config
            .name
            .clone()
            .unwrap_or_else(|| lease.default_name.clone())
    });
    let marker_topic = marker_name.as_deref().map(MarkerTopic::new);

    let names = (claimed.iter())
        .filter(|batch| leader.settler.needs_marker(&batch.token))
        .filter_map(|batch| batch.marker_name.clone());
    let (worker, markers) = (leader.producers)
        .take_over(outbox, guard.clone(), marker_topic.clone(), names.collect())
        .await?;
    step("marker_read");

    // Only an exact token deletes rows. After a restore, the same numbers name other events.
    let mut committed = HashMap::new();
    for Marker { tokens, parts } in markers {
        committed.extend(tokens.iter().map(|token| (*token, Vec::new())));
        committed.extend(tokens.last().map(|token| (*token, parts)));
    }
    committed.extend(leader.producers.undecided());
    committed.extend(
        leader
            .settler
            .published()
            .iter()
            .map(|token| (*token, Vec::new())),
    );
    let (mut published, mut abandoned) = (Vec::new(), Vec::new());
    let mut resolver = Resolver {
        leader,
        store,
        outbox,
        worker: &worker,
    };
    for batch in &claimed {
        match (committed.remove(&batch.token), batch.token) {
            (Some(parts), token) => {
                published.extend(resolver.is_decided(token, parts).await?.then_some(token))
            }
            (None, token) if batch.marker_name.is_none() => abandoned.push(token),
            (None, token) => abandoned.extend(resolver.is_void(token).await?.then_some(token)),
        }
    }
    let unresolved = match published.len() + abandoned.len() < claimed.len() + others.len() {
        true => resolver.resolve().await?,
        false => Unresolved::default(),
    };
    leader.settler.settle_in_parts(outbox, &published).await?;
    // Also with nothing to forget: it shows that the lease was ours all through the takeover.
    outbox.settle(&[], &abandoned).await?;
    leader.settler.forget_published();
    leader.producers.forget_undecided();
    step("recovered");
    tracing::debug!(
        published = published.len(),
        abandoned = abandoned.len(),
        "recovered recorded batches"
    );

    // Only now is it certain that no batch on its way contains these events.
    leader.holder.hold_refused(outbox).await?;
    if !unresolved.aborts.is_empty() {
        (leader.producers)
            .abort_hanging(outbox, guard, unresolved.aborts)
            .await?;
        return Err(Fault::ProducerSpent);
    }
    (leader.holder)
        .hold_topics(store, outbox, &worker, unresolved.holds)
        .await?;
    leader.producers.note_checked(marker_topic);
    Ok(Recovered {
        worker,
        marker_name,
        doubts: unresolved.doubts.into(),
    })
}
