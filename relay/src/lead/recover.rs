//! The start of every term: fence the last producer, and find out what it got into Kafka.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use oncebox_connect::kafka::{Cancellation, MarkerTopic, Reader};

use super::{
    doubts::{Resolver, Unresolved},
    holds::{hold_topics_ahead, load_held_topics, record_holds},
    leader::Leader,
    settle::settle_in_parts,
};
use crate::{
    Delivery,
    config::Config,
    doubt::Doubt,
    fault::{Fault, step},
    publish::{
        Guard, Marker, Packing, Producer, Publisher, Suspect, Worker, abort_on, read_marker,
    },
    refusal::Holds,
    store::{Lease, LeasedOutbox, Recorded, State, Store},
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

    let takeover = Takeover {
        config: leader.config.clone(),
        policy_checked: leader.checked_topic == marker_topic,
        own: marker_topic.clone(),
        recorded: claimed
            .iter()
            .filter(|Recorded { token, .. }| {
                !leader.unmarked.contains(token) && !leader.published.contains(token)
            })
            .filter_map(|batch| batch.marker_name.clone())
            .collect(),
        packing: leader.record_batches.packing(),
    };
    let memory = leader.memory.clone();
    let (worker, markers) = leader.threads.spawn(guard.clone(), move |cancellation| {
        let (producer, markers) = takeover.run(&cancellation)?;
        Ok((Publisher::new(producer, takeover.own, memory), markers))
    })?;
    let markers = outbox.renewing(markers).await?;
    step("marker_read");

    // Only an exact token deletes rows. After a restore, the same numbers name other events.
    let mut committed = HashMap::new();
    for Marker { tokens, parts } in markers {
        committed.extend(tokens.iter().map(|token| (*token, Vec::new())));
        committed.extend(tokens.last().map(|token| (*token, parts)));
    }
    committed.extend(leader.memory.lock().committed.clone());
    committed.extend(leader.published.iter().map(|token| (*token, Vec::new())));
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
    settle_in_parts(leader, outbox, &published).await?;
    // Also with nothing to forget: it shows that the lease was ours all through the takeover.
    outbox.settle(&[], &abandoned).await?;
    leader.published.clear();
    leader.memory.lock().committed = None;
    step("recovered");
    tracing::debug!(
        published = published.len(),
        abandoned = abandoned.len(),
        "recovered recorded batches"
    );

    // Only now is it certain that no batch on its way contains these events.
    // If this fails, they are tried again rather than held on old evidence.
    let holds = std::mem::take(&mut leader.unrecorded);
    record_holds(leader, outbox, holds).await?;
    if !unresolved.aborts.is_empty() {
        abort_hanging(leader, outbox, guard, unresolved.aborts).await?;
        return Err(Fault::ProducerSpent);
    }
    if !leader.knows_held_topics {
        load_held_topics(leader, store).await?;
        leader.knows_held_topics = true;
    }
    let holds = Holds {
        topics: unresolved.holds,
        ..Holds::default()
    };
    record_holds(leader, outbox, holds).await?;
    hold_topics_ahead(leader, store, outbox, &worker).await?;
    leader.checked_topic = marker_topic;
    Ok(Recovered {
        worker,
        marker_name,
        doubts: unresolved.doubts.into(),
    })
}

/// Aborts with a producer made for that, which fences the term's own. The next term sees whether it worked.
async fn abort_hanging(
    leader: &Leader,
    outbox: &mut LeasedOutbox<'_>,
    guard: Option<Guard>,
    mut aborts: Vec<(String, String, Vec<Suspect>)>,
) -> Result<(), Fault> {
    let (config, memory, name) = (
        leader.config.clone(),
        leader.memory.clone(),
        aborts[0].0.clone(),
    );
    aborts.retain(|abort| abort.0 == name);
    aborts.sort_unstable();
    aborts.dedup();
    let (worker, ready) = leader.threads.spawn(guard, move |cancellation| {
        let id = MarkerTopic::new(&name);
        let producer = Producer::new(&config, Some(id.as_str()), Packing::Pairs, cancellation)?;
        id.ensure(&producer.cluster)?;
        producer.take_over(id.as_str())?;
        Ok(((producer, id), ()))
    })?;
    outbox.renewing(ready).await?;
    // Whoever takes the lease after this fences that producer before it commits anything.
    outbox.renew().await?;
    let aborted = worker.ask(move |(producer, id)| {
        for (_, topic, suspects) in aborts {
            abort_on(producer, &memory, id, &topic, &suspects);
        }
        Ok(())
    });
    outbox.renewing(aborted).await?;
    step("hanging_aborted");
    Ok(())
}

/// The blocking part of recovery.
struct Takeover {
    config: Arc<Config>,
    own: Option<MarkerTopic>,
    policy_checked: bool,
    /// The marker names on recorded batches, which an earlier leader with other settings may have left.
    recorded: BTreeSet<String>,
    packing: Packing,
}

impl Takeover {
    /// Returns the new producer, and the last marker under each name.
    fn run(&self, cancellation: &Cancellation) -> Result<(Producer, Vec<Marker>), Fault> {
        let new_producer = |topic: Option<&MarkerTopic>| {
            Producer::new(
                &self.config,
                topic.map(MarkerTopic::as_str),
                self.packing,
                cancellation.clone(),
            )
        };
        let producer = new_producer(self.own.as_ref())?;
        match &self.own {
            Some(topic) => {
                if (topic.ensure(&producer.cluster)? || !self.policy_checked)
                    && !topic.check_policy(&producer.cluster)?
                {
                    tracing::warn!(
                        topic = topic.as_str(),
                        "cannot confirm that the marker topic is compacted: allow DescribeConfigs on it"
                    );
                }
                producer.take_over(topic.as_str())?;
                if !self.policy_checked {
                    // Otherwise the lack of this right would first show after a crash.
                    Reader::open(&producer.cluster, topic.as_str())?.check_right(0)?;
                }
            }
            None => producer.cluster.reach()?,
        }
        step("producer_ready");

        let mut markers = Vec::new();
        for topic in self.recorded.iter().map(|name| MarkerTopic::new(name)) {
            if self.own.as_ref() == Some(&topic) {
                markers.push(read_marker(&producer, &topic)?);
            } else {
                let read = new_producer(Some(&topic)).and_then(|successor| {
                    // Only the controller can confirm that a topic is absent, by creating it.
                    topic.ensure(&successor.cluster)?;
                    successor.take_over(topic.as_str())?;
                    read_marker(&successor, &topic)
                });
                markers.push(read.map_err(|fault| {
                    let name = topic.as_str();
                    Fault::kafka(format_args!("whatever the settings now, a batch sent as {name} must be settled first: {fault}"))
                })?);
            }
        }
        Ok((producer, markers))
    }
}
