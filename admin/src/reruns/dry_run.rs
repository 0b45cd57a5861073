//! Counts what a rerun would do. It reads what the consumer would, and asks Postgres the same question.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    ops::ControlFlow,
    time::SystemTime,
};

use oncebox_connect::kafka::{Lookup, Reader, ffi::FetchedRecord, original_time};
use oncebox_core::Params;
use oncebox_inbox::{Message, MessageId};
use rdkafka::{Message as _, message::BorrowedMessage};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::{
    request::RerunRequest,
    status::{Counted, RerunCounts, RerunForecast},
};
use crate::{
    consumers::settings::{ConsumerId, Settings},
    database::Database,
    error::{Error, Result},
    kafka::{Kafka, on_own_thread},
    progress::Progress,
    text::millis,
};

const PARTITIONS: &str = "
    select topic, partition, topic_id, coalesce(first_offset, next_offset), next_offset, clock_timestamp()
    from {schema}.inbox_offsets where consumer = $1 and topic = any ($2) and topic = coalesce($3, topic)
    order by 1, 2";
const VERDICTS: &str = "
    select {schema}.inbox_rerun_verdicts($1, $2, $3, $4, $5, $6, $7, {schema}.inbox_known_as($1, $8, $13), $9, $10, $11, $12)";
const STEP: usize = 5000;
/// Bounds the memory. Copies with one timestamp that lie further apart are counted twice.
const REMEMBERED: usize = 1_500_000;

#[derive(Clone)]
struct Partition {
    topic: String,
    number: i32,
    topic_id: Option<Uuid>,
    first_read: i64,
    reached: i64,
    asked_at: SystemTime,
}

/// Selected records of one partition. An id is `None` if it is missing, or cannot be found here.
#[derive(Default)]
struct Step {
    partition: usize,
    ids: Vec<Option<Vec<u8>>>,
    bare_ids: Vec<Option<Vec<u8>>>,
    offsets: Vec<i64>,
    times: Vec<Option<i64>>,
}

pub(super) async fn run(
    database: &Database,
    kafka: Kafka,
    consumer: Settings,
    request: &RerunRequest,
    progress: impl FnMut(Progress) + Send + 'static,
) -> Result<RerunForecast> {
    let partitions = partitions(database, &consumer, request).await?;
    let (steps, mut found) = mpsc::channel(2);
    let scan = Scan {
        consumer: consumer.clone(),
        request: request.clone(),
        partitions: partitions.clone(),
        steps,
    };
    let judge = async move {
        let (mut counts, mut copies) = (RerunCounts::default(), Copies::default());
        while let Some(step) = found.recv().await {
            let verdicts =
                verdicts(database, &consumer, &partitions[step.partition], &step).await?;
            for ((verdict, id), time) in verdicts.iter().zip(&step.ids).zip(&step.times) {
                let runs = matches!(verdict.as_str(), "handled" | "forgotten");
                let is_copy = runs && copies.is_copy(id, time.unwrap_or(0), verdict, &consumer);
                counts.add(if is_copy { "duplicate" } else { verdict }, 1);
            }
        }
        Ok(counts)
    };
    let read = on_own_thread(move || scan.read(&kafka, progress));
    let (counts, forecast) = tokio::try_join!(judge, read)?;
    let mut forecast = forecast?;
    forecast.counts = RerunCounts {
        gone: forecast.counts.gone,
        ..counts
    };
    Ok(forecast)
}

async fn partitions(
    database: &Database,
    consumer: &Settings,
    request: &RerunRequest,
) -> Result<Vec<Partition>> {
    let params: Params = &[&consumer.name, &consumer.topics, &request.topic];
    let read = |row: &oncebox_core::Row| {
        Ok(Partition {
            topic: row.get(0)?,
            number: row.get(1)?,
            topic_id: row.get(2)?,
            first_read: row.get(3)?,
            reached: row.get(4)?,
            asked_at: row.get(5)?,
        })
    };
    let rows = database.query(PARTITIONS, params).await?;
    rows.iter().map(read).collect()
}

async fn verdicts(
    database: &Database,
    consumer: &Settings,
    partition: &Partition,
    step: &Step,
) -> Result<Vec<String>> {
    if consumer.id_source.is_none() {
        return Ok(vec!["handled".to_owned(); step.ids.len()]);
    }
    let params: Params = &[
        &consumer.name,
        &partition.topic,
        &partition.number,
        &partition.topic_id,
        &partition.first_read,
        &partition.reached,
        &partition.asked_at,
        &step.ids,
        &step.offsets,
        &step.times,
        &consumer.window_ms,
        &consumer.retention_ms,
        &step.bare_ids,
    ];
    Ok(database.query_one(VERDICTS, params).await?.get(0)?)
}

/// Stands in for a rerun's claims: the last counted time of each message, by its hash.
#[derive(Default)]
struct Copies(HashMap<u64, i64>, RandomState);

impl Copies {
    fn is_copy(&mut self, id: &Option<Vec<u8>>, time: i64, verdict: &str, of: &Settings) -> bool {
        let Some(id) = id else { return false };
        if self.0.len() == REMEMBERED {
            self.0.clear();
        }
        let occurrence = of.window_ms.filter(|_| verdict == "handled").map(|_| time);
        let hash = self.1.hash_one((id, occurrence));
        let is_near = |last: &i64| {
            of.window_ms
                .is_none_or(|ms| last.abs_diff(time) < ms as u64)
        };
        let is_copy = self.0.get(&hash).is_some_and(is_near);
        if !is_copy {
            self.0.insert(hash, time);
        }
        is_copy
    }
}

struct Scan {
    consumer: Settings,
    request: RerunRequest,
    partitions: Vec<Partition>,
    steps: mpsc::Sender<Step>,
}

impl Scan {
    /// Blocks. Of the counts, it fills in only what is gone.
    fn read(self, kafka: &Kafka, mut report: impl FnMut(Progress)) -> Result<RerunForecast> {
        let cluster = kafka.connect().map_err(Error::kafka)?;
        let admin = cluster.admin().map_err(Error::kafka)?;
        let mut reader = Reader::open(&cluster, "").map_err(Error::kafka)?;
        let reached = |one: &Partition| (format!("{}:{}", one.topic, one.number), one.reached);
        let mut forecast = RerunForecast {
            counts: RerunCounts::default(),
            exact: self.consumer.id_source.is_some(),
            compacted: Vec::new(),
            counted: Counted {
                at: self.partitions.iter().map(|one| one.asked_at).min(),
                offsets: Some(self.partitions.iter().map(reached).collect()),
            },
        };
        let mut ranges = Vec::new();
        for of_topic in self.partitions.chunk_by(|a, b| a.topic == b.topic) {
            let topic = &of_topic[0].topic;
            let count = match cluster.look_up(topic)? {
                Lookup::Missing => 0,
                found => found.partitions().map_err(|advice| {
                    Error::kafka(format!("cannot read the topic {topic:?}: {advice}"))
                })?,
            };
            let policy = admin.setting(topic, "cleanup.policy").ok().flatten();
            if policy.is_some_and(|policy| policy.contains("compact")) {
                forecast.compacted.push(topic.clone());
            }
            reader.switch_to(topic);
            for partition in of_topic {
                let (mut offsets, mut gone) = (0..0, partition.reached);
                if partition.number < count {
                    let span = reader.span(partition.number, self.request.since.map(millis))?;
                    let cut_off = partition.reached - reader.offsets(partition.number)?.end;
                    (gone, offsets) = (span.gone() + cut_off.max(0), span.offsets);
                }
                forecast.counts.add_gone(topic, partition.number, gone);
                ranges.push(offsets);
            }
        }
        let sizes = ranges
            .iter()
            .map(|range| (range.end - range.start).max(0) as u64);
        let (mut before, total) = (0, sizes.sum());
        for (index, (partition, offsets)) in self.partitions.iter().zip(ranges).enumerate() {
            let (new_step, start) = (
                || Step {
                    partition: index,
                    ..Step::default()
                },
                offsets.start,
            );
            let mut step = new_step();
            reader.switch_to(&partition.topic);
            let end = reader.read_until(partition.number, offsets, |record| {
                let done = before + (record.offset() - start) as u64;
                report(Progress { done, total });
                self.add_if_selected(record, &mut step);
                if step.ids.len() == STEP {
                    let _ = self
                        .steps
                        .blocking_send(std::mem::replace(&mut step, new_step()));
                }
                match self.steps.is_closed() {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            })?;
            before += (end - start).max(0) as u64;
            if self.steps.blocking_send(step).is_err() {
                break;
            }
        }
        Ok(forecast)
    }

    fn add_if_selected(&self, record: &BorrowedMessage<'_>, step: &mut Step) {
        let (request, time) = (&self.request, original_time(record));
        let is_wanted = request
            .key
            .as_deref()
            .is_none_or(|key| record.key() == Some(key))
            && request
                .since
                .is_none_or(|since| time >= Some(millis(since)))
            && request.until.is_none_or(|until| time < Some(millis(until)));
        if !is_wanted {
            return;
        }
        let id = self
            .consumer
            .id_of(&Message::from(FetchedRecord::from(record)));
        let is_its_id = |wanted: &MessageId| id.as_ref().is_some_and(|id| id.seen == *wanted);
        if self.consumer.id_source.is_none() || request.id.as_ref().is_none_or(is_its_id) {
            step.bare_ids.push(id.as_ref().and_then(ConsumerId::bare));
            step.ids.push(id.map(|id| id.stored));
            step.offsets.push(record.offset());
            step.times.push(time);
        }
    }
}
