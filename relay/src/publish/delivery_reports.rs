//! The producer's callbacks, which collect the records that Kafka did not confirm.

use std::time::{Duration, Instant};

use oncebox_connect::kafka::{self, ffi::Explanation};
use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Message, Offset, Statistics,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{DeliveryResult, ProducerContext},
};

/// The tag of records that are not events. An event's tag is its index in the batch.
pub(super) const NO_EVENT: usize = usize::MAX;
/// Stands for a delivery that librdkafka inferred from the success of a later request.
///
/// The inference trusts a broker to refuse a gap in sequence numbers, which it does only for a
/// producer that it already knows on the partition. So the record may never have been stored.
pub(super) const UNCONFIRMED: Code = Code::Inconsistent;

/// A record that Kafka is not known to have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub(super) tag: usize,
    pub(super) code: Code,
    /// -1 if it never got one.
    pub(super) partition: i32,
    /// Whether the broker refused this very record, rather than a record batch that held it.
    pub(super) singled_out: bool,
}

impl Failure {
    /// For a record that never left.
    pub(super) fn unsent(tag: usize, code: Code) -> Self {
        Self {
            tag,
            code,
            partition: -1,
            singled_out: false,
        }
    }
}

/// An event that a broker has given an offset.
pub(super) struct Stored {
    pub(super) tag: usize,
    pub(super) partition: i32,
    pub(super) offset: i64,
}

/// It runs on librdkafka's callbacks, so it must not panic.
pub(super) struct DeliveryReports {
    common: kafka::Context,
    /// In the order of their reports, each with its explanation.
    failures: Mutex<Vec<(Failure, Explanation)>>,
    /// Apart, so that none of them comes between two neighbours in `failures`.
    unsent: Mutex<Vec<Failure>>,
    stored: Mutex<Vec<Stored>>,
    /// The broker that holds us back the longest for a quota, and until when.
    throttled: Mutex<Option<(Instant, String)>>,
}

impl DeliveryReports {
    pub(super) fn new(common: kafka::Context) -> Self {
        Self {
            common,
            failures: Mutex::default(),
            unsent: Mutex::default(),
            stored: Mutex::default(),
            throttled: Mutex::default(),
        }
    }

    pub(super) fn add_unsent(&self, failure: Failure) {
        self.unsent.lock().push(failure);
    }

    pub(super) fn take_stored(&self) -> Vec<Stored> {
        std::mem::take(&mut self.stored.lock())
    }

    /// Names a broker that has held us back for a quota `within` this time.
    pub(super) fn throttling(&self, within: Duration) -> Option<String> {
        let (until, broker) = self.throttled.lock().clone()?;
        (until.elapsed() < within).then(|| {
            format!(
                "the broker at {broker} throttles the relay: raise the quota of its Kafka user or client.id"
            )
        })
    }

    pub(super) fn any_failed(&self) -> bool {
        !self.failures.lock().is_empty() || !self.unsent.lock().is_empty()
    }

    /// Hands over the failures so far.
    ///
    /// A broker explains each record that it singles out, and otherwise the record batch as a
    /// whole. Then neighbours share one explanation, although their error code is the same.
    pub(super) fn take(&self) -> Vec<Failure> {
        let failures = std::mem::take(&mut *self.failures.lock());
        let explanation = |index| failures.get(index).map(|&(_, explanation)| explanation);
        let judge = |(index, &(failure, own)): (usize, &(Failure, Explanation))| Failure {
            singled_out: matches!(own, Explanation::Broker(_))
                && explanation(index.wrapping_sub(1)) != Some(own)
                && explanation(index + 1) != Some(own),
            ..failure
        };
        let unsent = std::mem::take(&mut *self.unsent.lock());
        failures
            .iter()
            .enumerate()
            .map(judge)
            .chain(unsent)
            .collect()
    }
}

impl ProducerContext for DeliveryReports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, tag: usize) {
        let (code, record) = match result {
            // Only the broker's own answer brings an offset.
            Ok(record) if Offset::from_raw(record.offset()) != Offset::Invalid => {
                if tag != NO_EVENT {
                    self.stored.lock().push(Stored {
                        tag,
                        partition: record.partition(),
                        offset: record.offset(),
                    });
                }
                return;
            }
            Ok(record) => (UNCONFIRMED, record),
            Err((error, record)) => (error.rdkafka_error_code().unwrap_or(Code::Fail), record),
        };
        let explanation = kafka::ffi::explanation(record);
        let code = match explanation {
            Explanation::Neighbour => Code::InvalidDifferentRecord,
            _ => code,
        };
        let failure = Failure {
            partition: record.partition(),
            ..Failure::unsent(tag, code)
        };
        self.failures.lock().push((failure, explanation));
    }
}

impl ClientContext for DeliveryReports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.common.log(level, facility, message);
    }

    /// rdkafka has no callback for throttling, so only these tell of it.
    fn stats(&self, statistics: Statistics) {
        for broker in statistics.brokers.into_values() {
            if let Some(millis @ 1..) = broker.throttle.map(|window| window.max) {
                let until = Instant::now() + Duration::from_millis(millis as u64);
                let mut throttled = self.throttled.lock();
                *throttled = throttled.take().max(Some((until, broker.nodename)));
            }
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.common.error(error, reason);
    }
}
