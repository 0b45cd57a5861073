//! librdkafka's producer, with our fixed settings and a deadline on every wait.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig,
    error::{KafkaResult, RDKafkaErrorCode as Code},
    producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig, ThreadedProducer},
};

use super::{reports::Reports, worker::Dismissal};
use crate::{
    builder::Config,
    fault::Fault,
    kafka::{self, Role},
};

/// The largest event that can be staged, with room for its id and framing.
const MESSAGE_MAX_BYTES: usize = 8_400_000;
/// Just under a broker's default limit.
const RECORD_BATCH_BYTES: usize = 1_000_000;
/// Longer than librdkafka's default, since a commit slower than this costs a new producer.
const RETRY_BACKOFF_MS: u64 = 300;
/// Long enough for a coordinator to settle an open transaction, short enough to report a cluster without one.
const INIT_TIMEOUT: Duration = Duration::from_secs(5);

/// How events are packed into Kafka's record batches, which a broker accepts or rejects whole.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Packing {
    /// Each event alone, so that a rejection names the guilty one.
    pub(crate) one_by_one: bool,
    /// How often to halve the size of a record batch, for topics with a low limit.
    pub(crate) halvings: u32,
}

/// A record that Kafka did not take: the tag that it was sent with, and why.
pub(super) type Failure = (usize, Code);
pub(super) type Record<'a> = BaseRecord<'a, [u8], [u8], usize>;

pub(crate) struct Producer {
    inner: ThreadedProducer<Reports>,
    pub(super) config: Arc<Config>,
    pub(super) dismissal: Dismissal,
}

impl Producer {
    /// With a `transactional_id`, the producer fences nobody until [`Self::take_over`].
    pub(crate) fn new(
        config: &Arc<Config>,
        transactional_id: Option<&str>,
        packing: Packing,
        dismissal: Dismissal,
    ) -> Result<Self, Fault> {
        let client = client_config(config, transactional_id, packing);

        Ok(Self {
            inner: client
                .create_with_context(Reports::new(config))
                .map_err(kafka::creation_error)?,
            config: config.clone(),
            dismissal,
        })
    }

    /// Finds settings that contradict each other, and files that cannot be read. Connects to nothing.
    pub(crate) fn check_settings(config: &Config) -> Result<(), crate::Error> {
        let transactional_id =
            (config.delivery == crate::Delivery::ExactlyOnce).then_some("oncebox");
        let mut client = client_config(config, transactional_id, Packing::default());
        let trial = client
            .remove("bootstrap.servers")
            .create_with_context::<_, BaseProducer<_>>(Reports::new(config));
        trial.map(drop).map_err(kafka::creation_error)
    }

    pub(super) fn message_max_bytes(&self) -> usize {
        let setting = self.config.kafka.get("message.max.bytes");
        setting
            .and_then(|bytes| bytes.parse().ok())
            .unwrap_or(MESSAGE_MAX_BYTES)
    }

    /// For a command that only asks questions.
    #[cfg(feature = "cli")]
    pub(crate) fn plain(
        config: &Arc<Config>,
        transactional_id: Option<&str>,
    ) -> Result<Self, Fault> {
        Self::new(
            config,
            transactional_id,
            Packing::default(),
            Dismissal::default(),
        )
    }

    /// librdkafka's handle, valid for as long as `self`.
    pub(crate) fn native(&self) -> *mut rdkafka::types::RDKafka {
        self.inner.client().native_ptr()
    }

    /// Fences the previous producer with this transactional id, and settles its open transaction.
    pub(crate) fn take_over(&self, transactional_id: &str) -> Result<(), Fault> {
        self.dismissal.check()?;
        self.inner.init_transactions(INIT_TIMEOUT.min(self.config.timeout)).map_err(|error| {
            let fix = match error.rdkafka_error_code() {
                Some(Code::TransactionalIdAuthorizationFailed) => {
                    format!("Allow Write and Describe on the transactional id {transactional_id}")
                }
                _ => "Unless brokers are down, the cluster cannot do transactions: with fewer than three brokers, set \
                      transaction.state.log.replication.factor and transaction.state.log.min.isr to 1"
                    .to_owned(),
            };
            Fault::kafka(format_args!(
                "cannot start Kafka transactions ({error}). {fix}; or run with --delivery at-least-once"
            ))
        })
    }

    pub(super) fn inner(&self) -> &ThreadedProducer<Reports> {
        &self.inner
    }

    /// Queues a record. A failure, now or later, shows in [`Self::flush`]. False if it failed now.
    pub(super) fn send(&self, record: Record<'_>) -> bool {
        let Err((error, record)) = self.inner.send(record) else {
            return true;
        };
        self.inner.context().note(record.delivery_opaque, &error);
        false
    }

    /// Waits until Kafka has answered for every record, and returns those that it did not take.
    pub(super) fn flush(&self) -> Result<Vec<Failure>, Fault> {
        let (mut outstanding, mut last_answer) = (i32::MAX, Instant::now());
        // rdkafka's own flush sleeps 100 ms if anything is outstanding, and does not cut the linger short.
        // SAFETY: the pointer is valid for as long as `self`, and librdkafka's calls are thread-safe.
        #[allow(unsafe_code)]
        while Code::from(unsafe { rdkafka::bindings::rd_kafka_flush(self.native(), 100) })
            != Code::NoError
        {
            self.dismissal.check()?;
            if !self.inner.context().failures().is_empty() {
                // After a failure, librdkafka can queue later records for a retry that never comes.
                self.inner
                    .purge(PurgeConfig::default().queue().inflight().non_blocking());
            }
            if self.inner.in_flight_count() < outstanding {
                (outstanding, last_answer) = (self.inner.in_flight_count(), Instant::now());
            } else if last_answer.elapsed() > self.config.timeout {
                return Err(self.fault(
                    "send events",
                    format_args!("no answer within {:?}", self.config.timeout),
                ));
            }
        }
        Ok(std::mem::take(&mut self.inner.context().failures()))
    }

    /// Commits, and says whether the producer may be used again.
    ///
    /// librdkafka resends a commit by itself, and the first copy could then end a later
    /// transaction. A resend waits at least 80% of the back-off, so a quicker commit had none.
    pub(super) fn commit(&self) -> KafkaResult<bool> {
        let setting = |key| self.config.kafka.get(key).and_then(|ms| ms.parse().ok());
        let backoff = setting("retry.backoff.ms")
            .unwrap_or(RETRY_BACKOFF_MS)
            .min(setting("retry.backoff.max.ms").unwrap_or(1000));
        let started = Instant::now();
        self.inner.commit_transaction(self.config.timeout)?;
        Ok(started.elapsed() < Duration::from_millis(backoff).mul_f32(0.8))
    }

    /// The fault for a failed attempt to do `what`.
    pub(super) fn fault(&self, what: &str, error: impl std::fmt::Display) -> Fault {
        let cause = match self.inner.client().fatal_error() {
            Some((Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch, _)) => {
                return Fault::Fenced;
            }
            Some((_, reason)) => Some(reason),
            None => self.inner.context().common.last_error(),
        };
        let brokers = self
            .config
            .kafka
            .get("bootstrap.servers")
            .unwrap_or_default();
        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        Fault::kafka(format_args!(
            "Kafka at {brokers}: cannot {what}: {error}{cause}"
        ))
    }
}

fn client_config(
    config: &Config,
    transactional_id: Option<&str>,
    packing: Packing,
) -> ClientConfig {
    let transaction_timeout = (config.timeout * 2).as_millis().to_string();
    let defaults = [
        ("client.id", "oncebox"),
        ("compression.codec", "lz4"),
        // Every batch ends with a flush, which cuts this short.
        ("queue.buffering.max.ms", "100"),
        ("message.max.bytes", &MESSAGE_MAX_BYTES.to_string()),
        ("retry.backoff.ms", &RETRY_BACKOFF_MS.to_string()),
        ("reconnect.backoff.max.ms", "1000"),
        ("socket.keepalive.enable", "true"),
        // Topics are looked up before a send, so this only delays noticing a deleted one.
        ("topic.metadata.propagation.max.ms", "2000"),
        ("transaction.timeout.ms", &transaction_timeout),
    ];
    let mut client = config.kafka.config(Role::Producer, &defaults);
    let batch_bytes = client
        .get("batch.size")
        .and_then(|size| size.parse().ok())
        .unwrap_or(RECORD_BATCH_BYTES);
    client
        .set("enable.idempotence", "true")
        // A flush waits for every answer anyway, and a report for each success costs time.
        .set("delivery.report.only.error", "true")
        .set("partitioner", "murmur2_random")
        .set("allow.auto.create.topics", "false")
        .set(
            "batch.size",
            (batch_bytes >> packing.halvings).max(1).to_string(),
        )
        // Our own batch is the bound.
        .set("queue.buffering.max.messages", "0")
        .set("queue.buffering.max.kbytes", i32::MAX.to_string());
    if packing.one_by_one {
        client.set("batch.num.messages", "1");
    }
    match transactional_id {
        Some(id) => client.set("transactional.id", id),
        // Otherwise the producer would drop a rejected or expired record and go on with later ones.
        None => client
            .set("enable.gapless.guarantee", "true")
            .set("message.timeout.ms", "0"),
    };
    client
}
