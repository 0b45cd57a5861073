//! The marker: a record, committed with each batch, that says which batches Kafka has.

use std::ops::Range;

use oncebox_connect::kafka::{MarkerTopic, Reader};
use rdkafka::{Message, error::RDKafkaErrorCode as Code, producer::Producer as _};
use uuid::Uuid;

use super::{
    delivery_reports::NO_EVENT,
    producer::{Producer, Record},
};
use crate::fault::Fault;

const MARKER_KEY: &[u8] = b"committed";
const OPENING_KEY: &[u8] = b"opening";

/// Sent first, so that the marker itself need not add its partition to the transaction.
pub(super) fn opening(topic: &MarkerTopic) -> Record<'_> {
    Record::with_opaque_to(topic.as_str(), NO_EVENT)
        .partition(0)
        .key(OPENING_KEY)
        .payload(b"")
}

pub(super) fn marker<'a>(topic: &'a MarkerTopic, tokens: &'a str) -> Record<'a> {
    opening(topic).key(MARKER_KEY).payload(tokens.as_bytes())
}

/// Aborts an earlier transaction of ours that the coordinator ended without telling this partition.
///
/// Some brokers skip a partition that has no leader (KAFKA-20734), and it then hangs until the
/// same producer ends another transaction there. An abort hides the marker, which can only
/// cause a resend. A commit could reveal the marker of a batch that was aborted.
fn abort_hanging(topic: &MarkerTopic, producer: &Producer) {
    if producer.inner().begin_transaction().is_ok() {
        producer.send(opening(topic));
        // The next recovery shows whether it worked.
        let _ = producer.flush();
        let _ = producer.inner().abort_transaction(producer.config.timeout);
    }
}

pub(super) fn refused(topic: &MarkerTopic, code: Code) -> Fault {
    match code {
        Code::TopicAuthorizationFailed => topic.forbidden().into(),
        code => Fault::kafka(format_args!(
            "the marker topic {} refuses the relay's records ({code}): check its settings, and the \
                 clocks of the relay and the brokers",
            topic.as_str()
        )),
    }
}

/// A marker's value: the tokens as text, separated by spaces.
pub(super) fn encode(tokens: &[Uuid]) -> String {
    tokens
        .iter()
        .map(Uuid::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The tokens in the last committed marker. Call it once the topic is there and `producer` has taken over.
///
/// An empty list means that there is certainly no marker. Any doubt is an error, and spends `producer`.
pub(crate) fn read_marker(producer: &Producer, topic: &MarkerTopic) -> Result<Vec<Uuid>, Fault> {
    let reader = Reader::open(&producer.cluster, topic.as_str())?;
    let Range { start, end } = reader.offsets(0)?;
    let (mut from, mut window) = (end, 64);
    while from > start {
        let until = from;
        from = (from - window).max(start);
        let mut last = None;
        let read = reader.read(0, from..until, |record| {
            if record.key() == Some(MARKER_KEY) {
                let text = String::from_utf8_lossy(record.payload().unwrap_or_default());
                last = Some(
                    text.split(' ')
                        .filter_map(|token| token.parse().ok())
                        .collect(),
                );
            }
        });
        if read.is_err() && reader.is_blocked(0, end) {
            abort_hanging(topic, producer);
        }
        read?;
        if let Some(tokens) = last {
            return Ok(tokens);
        }
        window *= 16;
    }
    Ok(Vec::new())
}
