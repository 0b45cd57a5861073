//! The start of every term: fence the last producer, and find out what it got into Kafka.

use std::{collections::BTreeSet, sync::Arc};

use oncebox_connect::kafka::{Cancellation, MarkerTopic, Reader};
use uuid::Uuid;

use super::{
    holds::{hold_topics_ahead, load_held_topics, record_holds},
    leader::Leader,
    settle::settle_in_parts,
};
use crate::{
    Delivery,
    config::Config,
    fault::{Fault, step},
    publish::{Packing, Producer, Publisher, Worker, read_marker},
    share::Seat,
    store::{Lease, LeasedOutbox, Store},
};

/// A recovered leader's means of publishing.
pub(super) struct Recovered {
    pub(super) worker: Worker<Publisher>,
    /// `None` for at-least-once delivery.
    pub(super) marker_name: Option<String>,
    pub(super) problem_on_record: bool,
}

pub(super) async fn recover(
    leader: &mut Leader,
    store: &Store,
    outbox: &mut LeasedOutbox<'_>,
    lease: &Lease,
    seat: Option<Arc<Seat>>,
) -> Result<Recovered, Fault> {
    step("lease_taken");
    let recorded = store.recorded_batches().await?;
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
        recorded: recorded
            .iter()
            .filter(|(token, _)| {
                !leader.unmarked.contains(token) && !leader.published.contains(token)
            })
            .filter_map(|(_, name)| name.clone())
            .collect(),
        packing: leader.record_batches.packing(),
    };
    let (worker, committed) = leader.threads.spawn(seat, move |cancellation| {
        let (producer, committed) = takeover.run(&cancellation)?;
        Ok((Publisher::new(producer, takeover.own), committed))
    })?;
    let committed = outbox.renewing(committed).await?;
    step("marker_read");

    // Only an exact token deletes rows. After a restore, the same numbers name other events.
    let (published, abandoned): (Vec<_>, Vec<_>) = recorded
        .iter()
        .map(|(token, _)| *token)
        .partition(|token| committed.contains(token) || leader.published.contains(token));
    settle_in_parts(leader, outbox, &published).await?;
    // Also with nothing to forget: it shows that the lease was ours all through the takeover.
    outbox.settle(&[], &abandoned).await?;
    leader.published.clear();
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
    if !leader.knows_held_topics {
        load_held_topics(leader, store).await?;
        leader.knows_held_topics = true;
    }
    hold_topics_ahead(leader, store, outbox, &worker).await?;
    leader.checked_topic = marker_topic;
    Ok(Recovered {
        worker,
        marker_name,
        problem_on_record: lease.problem.is_some(),
    })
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
    /// Returns the new producer, and the tokens that Kafka has committed.
    fn run(&self, cancellation: &Cancellation) -> Result<(Producer, Vec<Uuid>), Fault> {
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

        let mut committed = Vec::new();
        for topic in self.recorded.iter().map(|name| MarkerTopic::new(name)) {
            if self.own.as_ref() == Some(&topic) {
                committed.extend(read_marker(&producer, &topic)?);
            } else {
                let read = new_producer(Some(&topic)).and_then(|successor| {
                    // Only the controller can confirm that a topic is absent, by creating it.
                    topic.ensure(&successor.cluster)?;
                    successor.take_over(topic.as_str())?;
                    read_marker(&successor, &topic)
                });
                committed.extend(read.map_err(|fault| {
                    let name = topic.as_str();
                    Fault::kafka(format_args!("whatever the settings now, a batch sent as {name} must be settled first: {fault}"))
                })?);
            }
        }
        Ok((producer, committed))
    }
}
