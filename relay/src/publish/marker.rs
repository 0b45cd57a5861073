//! The marker: a record, committed with each batch, that says which batches Kafka has.

use std::{ffi::CStr, ops::Range};

use oncebox_connect::kafka::{MarkerTopic, Scanner, Span, last_header};
use rdkafka::{
    Message,
    error::RDKafkaErrorCode as Code,
    message::{BorrowedMessage, Header, OwnedHeaders},
    producer::Producer as _,
};
use uuid::Uuid;

use super::{
    delivery_reports::NO_EVENT,
    producer::{Producer, Record},
};
use crate::{
    doubt::{self, Part},
    fault::Fault,
};

const MARKER_KEY: &[u8] = b"committed";
const OPENING_KEY: &[u8] = b"opening";
const PARTS_HEADER: &CStr = c"parts";

/// What a marker says.
#[derive(Default)]
pub(crate) struct Marker {
    /// The batches that were not yet settled. It was committed with the last.
    pub(crate) tokens: Vec<Uuid>,
    /// Where that batch's events went. The others were decided before it began.
    pub(crate) parts: Vec<Part>,
}

/// Sent first, so that the marker itself need not add its partition to the transaction.
pub(super) fn opening(topic: &MarkerTopic) -> Record<'_> {
    Record::with_opaque_to(topic.as_str(), NO_EVENT)
        .partition(0)
        .key(OPENING_KEY)
        .payload(b"")
}

pub(super) fn marker<'a>(topic: &'a MarkerTopic, tokens: &'a str, parts: &[Part]) -> Record<'a> {
    let headers = OwnedHeaders::new_with_capacity(1).insert(Header {
        key: &PARTS_HEADER.to_string_lossy(),
        value: Some(&doubt::encode(parts)),
    });
    (opening(topic).key(MARKER_KEY).payload(tokens.as_bytes())).headers(headers)
}

fn decode(record: &BorrowedMessage<'_>) -> Marker {
    let text = |bytes: Option<_>| String::from_utf8_lossy(bytes.unwrap_or_default());
    let tokens = text(record.payload());
    Marker {
        tokens: tokens.split(' ').flat_map(str::parse).collect(),
        parts: doubt::decode(&text(last_header(record, PARTS_HEADER))).unwrap_or_default(),
    }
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
        let _ = producer.abort_fully();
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

/// The last committed marker. Call it once the topic is there and `producer` has taken over.
///
/// One without tokens means that there is certainly no marker. Any doubt is an error, and spends `producer`.
pub(crate) fn read_marker(producer: &Producer, topic: &MarkerTopic) -> Result<Marker, Fault> {
    let scanner = Scanner::open(&producer.cluster)?;
    let log = scanner.whole(topic.as_str(), 0)?;
    let Range { start, end } = log.offsets;
    let (mut from, mut window) = (end, 64);
    while from > start {
        let until = from;
        from = (from - window).max(start);
        let mut last = None;
        let span = Span {
            offsets: from..until,
            ..log.clone()
        };
        let read = scanner.read(&span, |record| {
            if record.key() == Some(MARKER_KEY) {
                last = Some(decode(record));
            }
            true
        });
        if read.is_err() && scanner.is_blocked(&log) {
            abort_hanging(topic, producer);
        }
        read?;
        if let Some(marker) = last {
            return Ok(marker);
        }
        window *= 16;
    }
    Ok(Marker::default())
}
