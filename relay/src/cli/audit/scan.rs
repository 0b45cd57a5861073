//! Reads a whole topic, and notes where each id first appears. This blocks.

use std::{
    collections::{HashMap, hash_map::Entry},
    ptr, slice,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, anyhow, bail};
use rdkafka::{
    Message, bindings as c, message::BorrowedMessage,
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};

use super::Report;
use crate::{
    builder::Config,
    cli::output::progress,
    publish::{Admin, Lookup, Producer, Reader},
};

pub(super) struct Place {
    pub(super) partition: i32,
    pub(super) offset: i64,
}

#[derive(Default)]
pub(super) struct Scan {
    pub(super) first_places: HashMap<[u8; 16], Place>,
    compacted: bool,
    /// Retention has removed records up to about this time.
    cut_at: Option<SystemTime>,
}

impl Scan {
    pub(super) fn may_have_removed(&self, record_time: SystemTime) -> bool {
        self.compacted || self.cut_at.is_some_and(|cut| record_time <= cut)
    }
}

/// Short enough to hold for every record, and too long to collide.
pub(super) fn digest(id: &[u8]) -> [u8; 16] {
    let hash = openssl::sha::sha256(id);
    std::array::from_fn(|index| hash[index])
}

pub(super) fn scan(config: &Arc<Config>, topic: &str) -> Result<(Scan, Report)> {
    let producer = Producer::plain(config, None)?;
    let partitions = match producer.look_up(topic)? {
        Lookup::Found { partitions } => partitions,
        Lookup::Forbidden => {
            bail!("cannot read the topic {topic:?}: allow this Kafka user Read on it")
        }
        Lookup::Missing | Lookup::Invalid => bail!("there is no topic {topic:?}"),
    };
    let policy = Admin::connect(config)?
        .setting(topic, "cleanup.policy")
        .map_err(|error| anyhow!("cannot read the topic's settings: {error}"))?;
    let mut scan = Scan {
        compacted: policy.is_some_and(|policy| policy.contains("compact")),
        ..Scan::default()
    };
    let mut report = Report::default();

    let reader = Reader::open(&producer, topic)?;
    let ranges = (0..partitions)
        .map(|partition| reader.offsets(partition))
        .collect::<Result<Vec<_>, _>>()?;
    let bar = progress(
        "Reading",
        ranges
            .iter()
            .map(|range| (range.end - range.start) as u64)
            .sum(),
    );
    for (partition, offsets) in (0..).zip(ranges) {
        let (start, mut position, mut first_time) = (offsets.start, offsets.start, None);
        reader.read(partition, offsets, |record| {
            let offset = record.offset();
            bar.inc((offset + 1 - std::mem::replace(&mut position, offset + 1)) as u64);
            first_time.get_or_insert(record.timestamp().to_millis().unwrap_or(0));
            report.records += 1;
            match id_of(record).map(|id| (id, scan.first_places.entry(digest(id)))) {
                None => report.without_id += 1,
                Some((id, Entry::Occupied(_))) => report.duplicated.add(id),
                Some((_, Entry::Vacant(first))) => drop(first.insert(Place { partition, offset })),
            }
        })?;
        if start > 0 {
            let cut = first_time.and_then(|millis| {
                UNIX_EPOCH.checked_add(Duration::from_millis(millis.max(0) as u64 + 1))
            });
            scan.cut_at = scan.cut_at.max(cut.or(Some(SystemTime::now())));
        }
    }
    bar.finish_and_clear();
    Ok((scan, report))
}

/// The last `id` header. rdkafka's own accessors panic if any header's name is not UTF-8.
#[allow(unsafe_code)]
fn id_of<'a>(record: &'a BorrowedMessage<'_>) -> Option<&'a [u8]> {
    let (mut headers, mut value, mut size) = (ptr::null_mut(), ptr::null(), 0);
    // SAFETY: the record owns its headers and their values, and a value that is not null has `size` bytes.
    unsafe {
        let found = c::rd_kafka_message_headers(record.ptr(), &raw mut headers) == OK
            && c::rd_kafka_header_get_last(headers, c"id".as_ptr(), &raw mut value, &raw mut size)
                == OK;
        (found && !value.is_null()).then(|| slice::from_raw_parts(value.cast(), size))
    }
}
