//! Counts what a rerun would do. It reads what the consumer would, and asks Postgres the same question.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    mem,
};

use oncebox_connect::kafka::{Filter, Lookup, Scanner, Span, ffi::FetchedRecord, original_time};
use oncebox_core::{Params, time::millis_of};
use oncebox_inbox::{
    Message, MessageId,
    store::{Runner, offsets::progress::Extent},
};
use rdkafka::{Message as _, message::BorrowedMessage};
use tokio::sync::mpsc;

use super::{
    request::Request,
    status::{Reached, RerunCounts, RerunForecast},
};
use crate::{
    consumers::settings::{ConsumerId, Settings},
    database::Database,
    error::{Error, Result},
    kafka::{Kafka, Pass, on_own_thread},
    progress::Progress,
};

const VERDICTS: &str = "
    select {schema}.inbox_rerun_verdicts($1, $2, $3, $4, $5, $6, $7, {schema}.inbox_known_as($1, $8, $13), $9, $10, $11, $12)";
const STEP: usize = 5000;
/// Bounds the memory. Copies with one timestamp that lie further apart are counted twice.
const REMEMBERED: usize = 1_500_000;

/// Selected records of one partition. An id is `None` if it is missing, or cannot be found here.
#[derive(Default)]
struct Step {
    ids: Vec<Option<Vec<u8>>>,
    bare_ids: Vec<Option<Vec<u8>>>,
    offsets: Vec<i64>,
    times: Vec<Option<i64>>,
}

pub(crate) async fn run(
    database: &Database,
    kafka: Kafka,
    request: &Request,
    progress: impl FnMut(Progress) + Send + 'static,
) -> Result<RerunForecast> {
    let (steps, mut found) = mpsc::channel(2);
    let (consumer, partitions) = (&request.consumer, &request.partitions);
    let request = request.clone();
    let scan = Scan { request, steps };
    let judge = async move {
        let (mut counts, mut copies) = (RerunCounts::default(), Copies::default());
        while let Some((partition, step)) = found.recv().await {
            let verdicts = verdicts(database, consumer, &partitions[partition], &step).await?;
            for ((verdict, id), time) in verdicts.iter().zip(&step.ids).zip(&step.times) {
                let runs = matches!(verdict.as_str(), "handled" | "forgotten");
                let is_copy = runs && copies.is_copy(id, time.unwrap_or(0), verdict, consumer);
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

async fn verdicts(
    database: &Database,
    consumer: &Settings,
    partition: &Extent,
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
    Ok(database.row(VERDICTS, params).await?.get(0)?)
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
    request: Request,
    /// Each with its index in the request's partitions.
    steps: mpsc::Sender<(usize, Step)>,
}

impl Scan {
    /// Blocks. Of the counts, it fills in only what is gone.
    fn read(self, kafka: &Kafka, mut report: impl FnMut(Progress)) -> Result<RerunForecast> {
        let cluster = kafka.connect().map_err(Error::kafka)?;
        let admin = cluster.admin().map_err(Error::kafka)?;
        let scanner = Scanner::open(&cluster).map_err(Error::kafka)?;
        let reached = |one: &Extent| (format!("{}:{}", one.topic, one.number), one.reached);
        let mut forecast = RerunForecast {
            counts: RerunCounts::default(),
            exact: self.request.consumer.id_source.is_some(),
            compacted: Vec::new(),
            reached: Reached {
                at: self.request.partitions.iter().map(|one| one.asked_at).min(),
                offsets: Some(self.request.partitions.iter().map(reached).collect()),
            },
        };
        let filter = Filter {
            key: self.request.filter.key.clone(),
            since_ms: self.request.filter.since.map(millis_of),
            until_ms: self.request.filter.until.map(millis_of),
        };
        let mut spans = Vec::new();
        for of_topic in self.request.partitions.chunk_by(|a, b| a.topic == b.topic) {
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
            for Extent {
                number, reached, ..
            } in of_topic
            {
                let span = match *number < count {
                    true => scanner.since((topic, *number), filter.since_ms, *reached)?,
                    false => Span::lost((topic, *number), 0..*reached),
                };
                forecast.counts.add_gone(topic, *number, span.gone);
                spans.push(span);
            }
        }
        let mut pass = Pass::over(&spans, &scanner, &mut report);
        for (partition, span) in spans.iter().enumerate() {
            let mut step = Step::default();
            pass.read(span, |record| {
                if filter.selects(record) {
                    self.add_if_wanted_id(record, &mut step);
                }
                if step.ids.len() == STEP {
                    let _ = self.steps.blocking_send((partition, mem::take(&mut step)));
                }
                !self.steps.is_closed()
            })?;
            if self.steps.blocking_send((partition, step)).is_err() {
                break;
            }
        }
        Ok(forecast)
    }

    fn add_if_wanted_id(&self, record: &BorrowedMessage<'_>, step: &mut Step) {
        let id = self
            .request
            .consumer
            .id_of(&Message::from(FetchedRecord::from(record)));
        let is_its_id = |wanted: &MessageId| id.as_ref().is_some_and(|id| id.seen == *wanted);
        if self.request.consumer.id_source.is_none()
            || self.request.filter.id.as_ref().is_none_or(is_its_id)
        {
            step.bare_ids.push(id.as_ref().and_then(ConsumerId::bare));
            step.ids.push(id.map(|id| id.stored));
            step.offsets.push(record.offset());
            step.times.push(original_time(record));
        }
    }
}
