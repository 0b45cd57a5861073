//! Publishes batches, one after another, until the first that does not go cleanly.

use std::time::Instant;

use oncebox_connect::kafka::MarkerTopic;

use super::{
    check::check_batch,
    diagnose::{FailedBatch, diagnose},
    producer::Producer,
    send::send_and_await,
    topics::Topics,
    transaction::Transaction,
};
use crate::{
    fault::{Fault, step},
    refusal::HeldTopic,
    store::Batch,
    telemetry,
};

pub(crate) struct Publisher {
    producer: Producer,
    /// `None` for at-least-once delivery.
    marker_topic: Option<MarkerTopic>,
    topics: Topics,
    last_commit: Option<Instant>,
    /// After an error, an abort or a slow commit, a request may still be on its way.
    spent: bool,
    /// Dropping a producer takes a while, so those that sent events one by one stay until the next
    /// term is under way.
    extra_producers: Vec<Producer>,
}

impl Publisher {
    pub(crate) fn new(producer: Producer, marker_topic: Option<MarkerTopic>) -> Self {
        Self {
            producer,
            marker_topic,
            topics: Topics::default(),
            last_commit: None,
            spent: false,
            extra_producers: Vec::new(),
        }
    }

    /// Check the topics, send, await, mark, commit. At-least-once delivery has no transaction, so it
    /// leaves out the last two.
    ///
    /// `Ok` means that Kafka has the whole batch, and a refusal that no marker names it. After any
    /// other error, only recovery can tell.
    pub(crate) fn publish(&mut self, batch: &Batch) -> Result<(), Fault> {
        if std::mem::replace(&mut self.spent, true) {
            return Err(Fault::ProducerSpent);
        }
        let (producer, marker_topic) = (&self.producer, self.marker_topic.as_ref());
        check_batch(batch, producer, &mut self.topics)?;

        let transaction = marker_topic
            .map(|topic| Transaction::begin(producer, topic, self.last_commit))
            .transpose()?;
        let mut failures = send_and_await(producer, batch, transaction.is_some())?;
        // The marker goes last, so that a stray commit can duplicate events but never lose them.
        if let Some(transaction) = &transaction
            && failures.is_empty()
        {
            failures = transaction.mark(&batch.marker)?;
        }
        if !failures.is_empty() {
            let transaction_error = transaction.and_then(Transaction::abort);
            let failed = FailedBatch {
                batch,
                failures,
                transaction_error,
            };
            return Err(diagnose(
                failed,
                producer,
                marker_topic,
                &mut self.extra_producers,
            ));
        }
        let reusable = transaction.map_or(Ok(true), Transaction::commit)?;
        step("committed");

        (self.spent, self.last_commit) = (!reusable, Some(Instant::now()));
        let (events, bytes) = (batch.len() as u64, batch.size() as u64);
        telemetry::published(&producer.config, events, bytes, batch.age());
        Ok(())
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.spent
    }

    /// Those of these held topics that now look usable, up to `most`.
    pub(crate) fn usable_topics(
        &mut self,
        held: &[String],
        most: usize,
    ) -> Result<Vec<String>, Fault> {
        self.topics.usable(&self.producer, held, most)
    }

    /// Those of these topics that cannot be used.
    pub(crate) fn unusable_topics(&mut self, topics: &[String]) -> Result<Vec<HeldTopic>, Fault> {
        let names: Vec<_> = topics.iter().map(String::as_str).collect();
        self.topics.unusable(&self.producer, &names)
    }
}
