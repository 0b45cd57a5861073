//! librdkafka's producer, with our fixed settings and a deadline on every wait.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use oncebox_connect::kafka::{self, Cancellation, Cluster, LoggedIn, ffi::End, transactional_id};
use rdkafka::{
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig, ThreadedProducer},
};

use super::{
    delivery_reports::{DeliveryReports, Failure, Stored},
    producer_settings::{Packing, client_config, shortest_backoff},
};
use crate::{config::Config, fault::Fault};

/// An abort only saves the next producer a wait, so it is not worth a long one.
const ABORT_TIMEOUT: Duration = Duration::from_millis(100);
/// The coordinator needs about this long to finish a transaction. One that begins sooner is told to
/// wait, and librdkafka then waits 20 ms.
pub(super) const GAP_BETWEEN_TRANSACTIONS: Duration = Duration::from_millis(2);
/// How often a flush looks up.
const FLUSH_STEP: Duration = Duration::from_millis(10);
/// Other topics wait for the answer to a question, and there is a safe way on without one.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) type Record<'a> = BaseRecord<'a, [u8], [u8], usize>;

pub(crate) struct Producer {
    inner: Arc<LoggedIn<ThreadedProducer<DeliveryReports>>>,
    /// Whether one failed record keeps all that are still queued from being sent.
    stops_at_failure: bool,
    pub(super) config: Arc<Config>,
    pub(crate) cluster: Cluster,
}

impl Producer {
    /// With a `transactional_id`, the producer fences nobody until [`Self::take_over`].
    pub(crate) fn new(
        config: &Arc<Config>,
        transactional_id: Option<&str>,
        packing: Packing,
        cancellation: Cancellation,
    ) -> Result<Self, Fault> {
        let client = client_config(config, transactional_id, packing);
        let context = config.kafka.context();
        let inner = context.create(&client, DeliveryReports::new(context.clone()));
        let inner: Arc<LoggedIn<ThreadedProducer<_>>> =
            Arc::new(inner.map_err(kafka::creation_error)?);
        Ok(Self {
            cluster: Cluster::through(
                Arc::clone(&inner),
                context,
                &config.kafka,
                config.timeout,
                cancellation,
            ),
            inner,
            stops_at_failure: transactional_id.is_some() || packing != Packing::Alone,
            config: config.clone(),
        })
    }

    /// Finds settings that contradict each other, and files that cannot be read. Connects to nothing.
    pub(crate) fn check_settings(config: &Config) -> Result<(), crate::Error> {
        let transactional_id =
            (config.delivery == crate::Delivery::ExactlyOnce).then_some("oncebox");
        let mut client = client_config(config, transactional_id, Packing::Together { halvings: 0 });
        client.remove("bootstrap.servers");
        let reports = DeliveryReports::new(config.kafka.context());
        let created = client.create_with_context::<_, BaseProducer<_>>(reports);
        Ok(created.map(drop).map_err(kafka::creation_error)?)
    }

    /// Fences the previous producer with this transactional id, and settles its open transaction.
    pub(crate) fn take_over(&self, transactional_id: &str) -> Result<(), Fault> {
        self.cluster.cancellation().check()?;
        Ok(transactional_id::init(
            &self.inner,
            transactional_id,
            self.config.timeout,
        )?)
    }

    pub(super) fn inner(&self) -> &ThreadedProducer<DeliveryReports> {
        &self.inner
    }

    pub(super) fn begin(&self) -> Result<(), Fault> {
        let begun = self.inner.begin_transaction();
        begun.map_err(|error| self.fault("begin a transaction", error))
    }

    /// Queues a record. A failure, now or later, shows in [`Self::flush`]. False if it failed now.
    pub(super) fn send(&self, record: Record<'_>) -> bool {
        let Err((error, record)) = self.inner.send(record) else {
            return true;
        };
        let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
        let failure = Failure::unsent(record.delivery_opaque, code);
        self.inner.context().add_unsent(failure);
        false
    }

    /// Waits until Kafka has answered for every record, and returns those that it did not confirm.
    ///
    /// Records that get no answer within the timeout fail with `MessageTimedOut`.
    pub(super) fn flush(&self) -> Result<Vec<Failure>, Fault> {
        let reports = self.inner.context();
        let (mut outstanding, mut last_answer) = (i32::MAX, Instant::now());
        let mut gave_up = false;
        while !kafka::ffi::flush(self.inner.client(), FLUSH_STEP) {
            self.cluster.cancellation().check()?;
            if self.inner.in_flight_count() < outstanding {
                (outstanding, last_answer) = (self.inner.in_flight_count(), Instant::now());
            }
            let queued = PurgeConfig::default().queue().non_blocking();
            if last_answer.elapsed() > self.config.timeout * 2 {
                return Err(self.fault("send events", "the client does not give them up"));
            } else if gave_up || last_answer.elapsed() > self.config.timeout {
                gave_up = true;
                self.inner.purge(queued.inflight());
            } else if self.stops_at_failure && reports.any_failed() {
                // librdkafka can queue later records for a retry that never comes.
                self.inner.purge(queued);
            }
        }
        let mut failures = reports.take();
        for failure in failures.iter_mut().filter(|_| gave_up) {
            if matches!(failure.code, Code::PurgeQueue | Code::PurgeInflight) {
                failure.code = Code::MessageTimedOut;
            }
        }
        Ok(failures)
    }

    /// Waits until only `left` records are unanswered, without hurrying those. Fails if any has failed.
    pub(super) fn await_all_but(&self, left: usize) -> Result<(), Fault> {
        let began = Instant::now();
        loop {
            self.cluster.cancellation().check()?;
            let is_done = self.inner.in_flight_count() as usize <= left;
            if self.inner.context().any_failed() {
                let reason = self.transaction_error().map(|error| error.to_string());
                return Err(self.fault("add partitions", reason.unwrap_or_default()));
            } else if is_done {
                return Ok(());
            } else if began.elapsed() > self.config.timeout {
                return Err(self.fault("add partitions", "no answer"));
            }
            std::thread::sleep(GAP_BETWEEN_TRANSACTIONS);
        }
    }

    /// The events that Kafka has acknowledged since the last call.
    pub(super) fn take_stored(&self) -> Vec<Stored> {
        self.inner.context().take_stored()
    }

    /// Where each partition ends for a `read_committed` reader, if its leader answers.
    pub(super) fn stable_ends(&self, places: &[(&str, i32)]) -> Result<Vec<Option<End>>, Fault> {
        self.ends(places, true)
    }

    /// The same with open transactions.
    pub(super) fn last_ends(&self, places: &[(&str, i32)]) -> Result<Vec<Option<End>>, Fault> {
        self.ends(places, false)
    }

    fn ends(&self, places: &[(&str, i32)], stable: bool) -> Result<Vec<Option<End>>, Fault> {
        let ends = kafka::ffi::ends(self.inner.client(), places, stable, self.question_timeout());
        // An answer that came after the term may be about a later producer's work.
        self.cluster.cancellation().check()?;
        Ok(ends)
    }

    /// Leaves out the topics whose settings we may not read.
    pub(super) fn topic_settings(
        &self,
        topics: &[&str],
        wanted: &[&'static str],
    ) -> HashMap<String, HashMap<&'static str, i64>> {
        kafka::ffi::topic_settings(self.inner.client(), topics, wanted, self.question_timeout())
    }

    fn question_timeout(&self) -> Duration {
        QUESTION_TIMEOUT
            .max(self.config.timeout / 5)
            .min(self.config.timeout)
    }

    /// Why the open transaction has failed. It purges its records with no reason given.
    pub(super) fn transaction_error(&self) -> Option<KafkaError> {
        // This call cannot succeed inside a transaction, and its error is the reason.
        self.inner.begin_transaction().err()
    }

    /// Tries briefly to abort the open transaction, and says whether that is done.
    pub(super) fn abort(&self) -> bool {
        self.inner.abort_transaction(ABORT_TIMEOUT).is_ok()
    }

    /// Aborts the open transaction, however long that takes, and forgets its records.
    pub(super) fn abort_fully(&self) -> Result<(), Fault> {
        let aborted = self.inner.abort_transaction(self.config.timeout);
        self.inner.context().take();
        aborted.map_err(|error| self.fault("abort", error))
    }

    /// Commits, and says whether the producer may be used again.
    ///
    /// librdkafka resends a commit by itself, and the first copy could then end a later
    /// transaction. A commit that is quicker than the back-off was not resent.
    pub(super) fn commit(&self) -> KafkaResult<bool> {
        let started = Instant::now();
        self.inner.commit_transaction(self.config.timeout)?;
        Ok(started.elapsed() < shortest_backoff(&self.config))
    }

    /// What to add to a failure, if a broker has lately held this producer back.
    pub(super) fn throttling(&self) -> Option<String> {
        self.inner.context().throttling(self.config.timeout)
    }

    /// The fault for a failed attempt to do `what`.
    pub(super) fn fault(&self, what: &str, error: impl std::fmt::Display) -> Fault {
        self.cluster.error(what, error).into()
    }
}
