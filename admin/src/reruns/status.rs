//! How far a rerun has come. These structs are also the JSON of `reprocess`.

use std::time::SystemTime;

use oncebox_core::Params;
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    consumers::read::{IS_RUNNING, is_unreported},
    database::Database,
    error::{Error, Result},
    progress::Progress,
    text::as_time,
};

const PARTITIONS: &str = "
    select topic, partition, done, gone, problem, verdicts::text,
        coalesce(next_offset - start_offset, 0), greatest(coalesce(end_offset - start_offset, reached - first_offset), 0)
    from {schema}.inbox_rerun_partition where rerun = $1 order by 1, 2";

/// A lane's messages are held if its oldest has failed.
const QUEUE: &str = "
    select coalesce(sum(waiting) filter (where not held), 0)::bigint,
        coalesce(sum(waiting) filter (where held), 0)::bigint, coalesce(sum(failed), 0)::bigint
    from (
        select count(*) filter (where state = 'waiting' or busy_until > now()) as waiting,
            count(*) filter (where state <> 'waiting' and busy_until <= now()) as failed,
            coalesce('failed' = (
                select state from {schema}.inbox_set_aside as head
                where (head.consumer, head.lane) = (queued.consumer, queued.lane) and holds order by seq limit 1
            ), false) as held
        from {schema}.inbox_set_aside as queued
        where rerun = $1 and seq between (select first_seq from {schema}.inbox_rerun where id = $1)
            and (select last_seq from {schema}.inbox_rerun where id = $1)
        group by consumer, lane
    ) as lanes";

/// What became of the records that a rerun selects.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RerunCounts {
    /// The messages that run again.
    pub messages: u64,
    /// Those of them whose ids the inbox had pruned. The first selected copy of each is the one that runs.
    pub forgotten: u64,
    /// Copies that were dropped as duplicates, and stay so.
    pub duplicates: u64,
    /// Messages that the consumer had not handled when it was asked. They run once, as usual.
    pub not_reached: u64,
    /// Messages that are set aside or discarded, or have no id, and so were never handled.
    pub not_handled: u64,
    /// Records in a gap, or from before the consumer's known start, whose ids the inbox does not have.
    pub never_read: u64,
    /// Copies too old for the inbox to tell whether they were accepted. They do not run.
    pub unknown: u64,
    /// The offsets that Kafka no longer has, and that may have held selected messages.
    pub gone: Vec<GoneOffsets>,
}

/// Offsets that retention has deleted, or that went with an earlier topic of the same name.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct GoneOffsets {
    /// Their topic.
    pub topic: String,
    /// Their partition.
    pub partition: i32,
    /// How many.
    pub offsets: u64,
}

/// What a rerun would do.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RerunForecast {
    /// As they stand now.
    #[serde(flatten)]
    pub counts: RerunCounts,
    /// False if only the consumer can find its ids. `messages` then counts every selected record.
    pub exact: bool,
    /// The topics in which Kafka keeps only the last record of each key.
    pub compacted: Vec<String>,
    #[serde(skip)]
    pub(super) counted: Counted,
}

/// When a forecast was made, and how far the consumer had come in each `topic:partition`.
#[derive(Clone, Debug, Default)]
pub(super) struct Counted {
    pub(super) at: Option<SystemTime>,
    pub(super) offsets: Option<Value>,
}

/// How far a rerun has come.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Rerun {
    /// Its id, here and in the history.
    pub id: Uuid,
    /// When it was asked for.
    #[serde(serialize_with = "as_time")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub requested_at: SystemTime,
    /// Whether an earlier request began it.
    pub resumed: bool,
    /// Whether handlers get new idempotency keys and event ids.
    pub new_ids: bool,
    /// Whether they get new event ids alone.
    pub new_event_ids: bool,
    /// Whether an operator has stopped it.
    pub cancelled: bool,
    /// Whether every partition has been searched, so that the counts are final.
    pub searched: bool,
    /// The offsets that have been searched.
    pub progress: Progress,
    /// What has been found so far.
    #[serde(flatten)]
    pub counts: RerunCounts,
    /// The messages that have yet to run, and need no operator.
    pub queued: u64,
    /// Those that wait behind a failed message of their key.
    pub held: u64,
    /// Those whose rerun has failed, and is set aside.
    pub failed: u64,
    /// Why the consumer is not getting on with it.
    pub problem: Option<String>,
}

impl RerunCounts {
    /// `verdict` is one of those of the SQL function `inbox_rerun_verdicts`.
    pub(super) fn add(&mut self, verdict: &str, records: u64) {
        *match verdict {
            "handled" => &mut self.messages,
            "forgotten" => {
                self.forgotten += records;
                &mut self.messages
            }
            "duplicate" => &mut self.duplicates,
            "not_reached" => &mut self.not_reached,
            "set_aside" | "discarded" | "no_id" => &mut self.not_handled,
            "never_read" => &mut self.never_read,
            _ => &mut self.unknown,
        } += records;
    }

    pub(super) fn add_gone(&mut self, topic: &str, partition: i32, offsets: i64) {
        if offsets > 0 {
            self.gone.push(GoneOffsets {
                topic: topic.to_owned(),
                partition,
                offsets: offsets.unsigned_abs(),
            });
        }
    }
}

impl Rerun {
    /// Whether nothing is left to do without an operator.
    pub fn is_finished(&self) -> bool {
        self.searched && self.queued == 0
    }

    pub(super) async fn read(database: &Database, consumer: &str, id: Uuid) -> Result<Self> {
        let request = format!(
            "select requested_at, new_ids, cancelled, case
                when paused_at is not null then 'the consumer is paused'
                when not exists (select from {{schema}}.inbox_instance where consumer = $1 and {IS_RUNNING})
                    then 'no instance of the consumer is running'
                else coalesce((
                    select 'the consumer is stalled: ' || reason from {{schema}}.inbox_instance
                    where consumer = $1 and {IS_RUNNING} and state = 'stalled' limit 1
                ), (
                    select format('no instance that reports has the partition %s:%s', topic, partition)
                    from {{schema}}.inbox_rerun_partition where rerun = $2 and not done and {} limit 1
                )) end, new_event_ids
            from {{schema}}.inbox_rerun left join {{schema}}.inbox_consumer using (consumer)
            where id = $2 and consumer = $1",
            is_unreported()
        );
        let params: Params = &[&consumer, &id];
        let request = database
            .query(&request, params)
            .await?
            .pop()
            .ok_or_else(|| {
                let history = database.schema.command("history");
                Error::not_found(format!(
                    "consumer {consumer:?} has no rerun with the id {id}: see `{history}`"
                ))
            })?;
        // Before the queue, or a step between the two could make it look finished.
        let partitions = database.query(PARTITIONS, &params[1..]).await?;
        let queue = database.query_one(QUEUE, &params[1..]).await?;
        let count = |column| queue.get::<i64>(column).map(i64::unsigned_abs);
        let mut rerun = Self {
            id,
            requested_at: request.get(0)?,
            resumed: false,
            new_ids: request.get(1)?,
            new_event_ids: request.named("new_event_ids")?,
            cancelled: request.get(2)?,
            searched: true,
            progress: Progress { done: 0, total: 0 },
            counts: RerunCounts::default(),
            queued: count(0)?,
            held: count(1)?,
            failed: count(2)?,
            problem: request.get(3)?,
        };
        for row in &partitions {
            let (topic, partition): (&str, i32) = (row.get(0)?, row.get(1)?);
            rerun.searched &= row.get::<bool>(2)?;
            rerun.counts.add_gone(topic, partition, row.get(3)?);
            let problem = row.get::<Option<&str>>(4)?;
            let problem = problem.map(|text| format!("cannot search {topic}:{partition}: {text}"));
            rerun.problem = rerun.problem.or(problem);
            let verdicts: std::collections::BTreeMap<&str, u64> =
                serde_json::from_str(row.get(5)?).unwrap_or_default();
            for (verdict, records) in verdicts {
                rerun.counts.add(verdict, records);
            }
            rerun.progress.done += row.get::<i64>(6)?.max(0) as u64;
            rerun.progress.total += row.get::<i64>(7)? as u64;
        }
        if rerun.is_finished() {
            rerun.problem = None;
        }
        Ok(rerun)
    }
}
