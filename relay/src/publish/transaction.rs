//! One batch's Kafka transaction.

use std::time::Instant;

use oncebox_connect::kafka::MarkerTopic;
use rdkafka::error::KafkaError;
use uuid::Uuid;

use super::{
    delivery_reports::Failure,
    marker,
    producer::{GAP_BETWEEN_TRANSACTIONS, Producer},
};
use crate::{
    doubt::Part,
    fault::{Fault, step},
};

/// Dropping it aborts it, unless its commit has been asked for.
pub(super) struct Transaction<'a> {
    producer: &'a Producer,
    marker_topic: &'a MarkerTopic,
    may_abort: bool,
}

impl<'a> Transaction<'a> {
    pub(super) fn begin(
        producer: &'a Producer,
        marker_topic: &'a MarkerTopic,
        last_commit: Option<Instant>,
    ) -> Result<Self, Fault> {
        if let Some(last_commit) = last_commit {
            std::thread::sleep(GAP_BETWEEN_TRANSACTIONS.saturating_sub(last_commit.elapsed()));
        }
        producer.begin()?;
        step("begun");
        producer.send(marker::opening(marker_topic));
        Ok(Self {
            producer,
            marker_topic,
            may_abort: true,
        })
    }

    /// Sends the marker that names these batches, and returns it as a failure unless Kafka confirms it.
    pub(super) fn mark(&self, tokens: &[Uuid], parts: &[Part]) -> Result<Vec<Failure>, Fault> {
        let tokens = marker::encode(tokens);
        self.producer
            .send(marker::marker(self.marker_topic, &tokens, parts));
        let failures = self.producer.flush()?;
        if failures.is_empty() {
            step("marked");
        }
        Ok(failures)
    }

    /// Returns why the transaction had failed.
    pub(super) fn abort(self) -> Option<KafkaError> {
        self.producer.transaction_error()
    }

    /// Says whether the producer may be used again.
    pub(super) fn commit(mut self) -> Result<bool, Fault> {
        self.producer.cluster.cancellation().check()?;
        // A commit that seems to fail may have happened.
        self.may_abort = false;
        let committed = self.producer.commit();
        committed.map_err(|error| self.producer.fault("commit", error))
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.may_abort {
            self.producer.abort();
        }
    }
}
