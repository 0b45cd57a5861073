//! Reads a whole topic, and notes where each id first appears. This blocks.

use std::collections::HashMap;

use oncebox_connect::kafka::{Lookup, Scanner, last_header, original_time};
use oncebox_core::time::now_millis;
use rdkafka::{Message, message::BorrowedMessage};

use super::{
    report::AuditReport,
    topic::{Compaction, Partition, Place, Record, Topic, digest},
};
use crate::{
    error::{Error, Result},
    kafka::{Kafka, Pass},
    progress::Progress,
};

pub(super) fn scan(
    kafka: &Kafka,
    topic: &str,
    mut progress: impl FnMut(Progress),
) -> Result<(Topic, AuditReport)> {
    // The settings were checked, so a client that cannot be made is no fault of theirs.
    let cluster = kafka.connect().map_err(Error::kafka)?;
    let partitions = match cluster.look_up(topic)? {
        Lookup::Found { partitions } => partitions,
        Lookup::Forbidden => {
            return Err(Error::kafka(format!(
                "cannot read the topic {topic:?}: allow this Kafka user Read on it"
            )));
        }
        Lookup::Missing | Lookup::Invalid => {
            return Err(Error::not_found(format!("there is no topic {topic:?}")));
        }
    };
    let admin = cluster.admin().map_err(Error::kafka)?;
    let setting = |name| {
        let value = admin.setting(topic, name);
        value.map_err(|error| Error::kafka(format!("cannot read the topic's settings: {error}")))
    };
    let compacted = setting("cleanup.policy")?.map(|policy| policy.contains("compact"));
    let tombstones_last = setting("delete.retention.ms")?.and_then(|ms| ms.parse().ok());
    let (mut report, mut places, mut scanned) =
        (AuditReport::default(), HashMap::new(), Vec::new());

    let scanner = Scanner::open(&cluster).map_err(Error::kafka)?;
    let spans = (0..partitions).map(|number| scanner.whole(topic, number));
    let mut pass = Pass::over(
        &spans.collect::<Result<Vec<_>, _>>()?,
        &scanner,
        &mut progress,
    );
    for number in 0..partitions {
        // Retention may have moved on while the other partitions were read.
        let span = scanner.whole(topic, number)?;
        let mut partition = Partition {
            start: span.offsets.start,
            ..Partition::default()
        };
        let mut visit = |message: &BorrowedMessage<'_>| {
            let (offset, time) = (message.offset(), original_time(message));
            partition.first.get_or_insert(Record { offset, time });
            if let Some(key) = message.key().filter(|_| compacted != Some(false)) {
                let record = Record { offset, time };
                partition.last_of_key.insert(digest(key), record);
            }
            report.records += 1;
            let Some(id) = last_header(message, c"id") else {
                report.without_id += 1;
                return true;
            };
            let place = places.entry(digest(id)).or_insert(Place {
                partition: number,
                offset,
                copies: 0,
            });
            place.copies = place.copies.saturating_add(1);
            if place.copies > 1 {
                report.duplicated.add(id);
            }
            true
        };
        pass.read(&span, &mut visit)?;
        if compacted == Some(true) {
            // A record that came during the read may have replaced one before it was reached.
            let mut added = scanner.whole(topic, number)?;
            added.offsets.start = span.offsets.end;
            pass.read(&added, &mut visit)?;
        }
        scanned.push(partition);
    }
    let topic = Topic {
        partitions: scanned,
        places,
        has_other_producers: report.without_id > 0,
        compaction: match (compacted, tombstones_last) {
            (Some(false), _) => Compaction::Off,
            (Some(true), Some(ms)) => Compaction::On {
                tombstones_before: now_millis().saturating_sub(ms),
            },
            _ => Compaction::Unknown,
        },
    };
    Ok((topic, report))
}
