//! How far a rerun has come. These structs are also the JSON of `reprocess`.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use oncebox_core::IfSome;
use oncebox_inbox::store::{reruns::requests, set_aside::queued};
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    actions::state::OutcomeState,
    consumers::hindrance,
    database::Database,
    error::{Error, Result},
    filter::Filter,
    progress::Progress,
    text::as_time,
    words::{count, number},
};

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
    pub(crate) reached: Reached,
}

/// When a forecast was made, and how far the consumer had come in each `topic:partition`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reached {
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
    /// Whether all its messages have run.
    #[serde(rename = "outcome")]
    pub state: OutcomeState,
    /// How many have, and why any have not.
    pub message: String,
    /// Whether an earlier request began it.
    pub resumed: bool,
    /// Whether handlers get new idempotency keys and event ids.
    pub new_ids: bool,
    /// Whether they get new event ids alone.
    pub new_event_ids: bool,
    /// Whether an operator has stopped it before its end.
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
    /// Those that were discarded after their rerun had failed.
    pub discarded: u64,
    /// Those that a cancel has taken back.
    pub taken_back: u64,
    /// Why the consumer is not getting on with it.
    pub problem: Option<String>,
    /// What it selects.
    #[serde(skip)]
    pub(crate) filter: Filter,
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

    pub(crate) async fn read(database: &Database, consumer: &str, id: Uuid) -> Result<Self> {
        let request = requests::read(database, consumer, id)
            .await?
            .ok_or_else(|| {
                let history = database.schema.command("history");
                Error::not_found(format!(
                    "consumer {consumer:?} has no rerun with the id {id}: see `{history}`"
                ))
            })?;
        // Before the queue, or a step between the two could make it look finished.
        let partitions = requests::partitions(database, id).await?;
        let queue = queued::count(database, id).await?;
        let count = |column| queue.named::<i64>(column).map(i64::unsigned_abs);
        let time = |column| {
            let ms = request.named::<Option<i64>>(column)?;
            Ok::<_, Error>(ms.map(|ms| UNIX_EPOCH + Duration::from_millis(ms.max(0) as u64)))
        };
        let mut rerun = Self {
            id,
            state: OutcomeState::Waiting,
            message: String::new(),
            requested_at: request.named("requested_at")?,
            resumed: false,
            new_ids: request.named("new_ids")?,
            new_event_ids: request.named("new_event_ids")?,
            cancelled: queue.named("cancelled")?,
            searched: true,
            progress: Progress { done: 0, total: 0 },
            counts: RerunCounts::default(),
            queued: count("queued")?,
            held: count("held")?,
            failed: count("failed")?,
            discarded: count("discarded")?,
            taken_back: count("taken_back")?,
            problem: None,
            filter: Filter::default()
                .if_some(request.named::<Option<&str>>("topic")?, Filter::topic)
                .if_some(request.named::<Option<&[u8]>>("key")?, Filter::key)
                .if_some(request.named::<Option<Vec<u8>>>("message_id")?, Filter::id)
                .if_some(time("since_ms")?, Filter::since)
                .if_some(time("until_ms")?, Filter::until),
        };
        let mut unsearched = Vec::new();
        for row in &partitions {
            let (topic, partition): (&str, i32) = (row.named("topic")?, row.named("partition")?);
            if !row.named::<bool>("done")? {
                unsearched.push((topic, partition));
            }
            rerun.counts.add_gone(topic, partition, row.named("gone")?);
            let problem = row.named::<Option<&str>>("problem")?;
            let problem = problem.map(|text| format!("cannot search {topic}:{partition}: {text}"));
            rerun.problem = rerun.problem.or(problem);
            let verdicts: BTreeMap<&str, u64> =
                serde_json::from_str(row.named("verdicts")?).unwrap_or_default();
            for (verdict, records) in verdicts {
                rerun.counts.add(verdict, records);
            }
            rerun.progress.done += row.named::<i64>("searched")?.unsigned_abs();
            rerun.progress.total += row.named::<i64>("total")?.unsigned_abs();
        }
        rerun.searched = unsearched.is_empty();
        rerun.problem = match rerun.is_finished() {
            true => None,
            false => hindrance::of_work(database, consumer, &unsearched)
                .await?
                .or(rerun.problem),
        };
        rerun.judge();
        Ok(rerun)
    }

    fn judge(&mut self) {
        let not_run = [
            (self.queued, "still to run"),
            (self.held, "held behind a failed message"),
            (self.failed, "failed"),
            (self.discarded, "failed and discarded"),
            (self.taken_back, "taken back"),
        ];
        let (found, left) = (self.counts.messages, not_run.iter().map(|(n, _)| n).sum());
        let ran = found.saturating_sub(left);
        self.state = match self.is_finished() {
            false => OutcomeState::Waiting,
            true if self.held > 0 && self.failed == 0 => OutcomeState::Waiting,
            true if ran == 0 && self.failed + self.discarded > 0 => OutcomeState::Failed,
            true if ran == 0 => OutcomeState::NothingDone,
            true if left > 0 || self.cancelled => OutcomeState::PartlyDone,
            true => OutcomeState::Done,
        };
        let messages = count(found, "message");
        self.message = match (self.state, self.cancelled, self.searched) {
            (OutcomeState::Done, ..) => format!("It has finished, and ran {messages}"),
            (_, true, _) => format!(
                "It was cancelled after it had found {messages}, and ran {}",
                number(ran)
            ),
            (_, _, false) => format!("It has found {messages} so far, and ran {}", number(ran)),
            _ if found == 0 => "It found no message to run".to_owned(),
            _ => format!("It found {messages}, and ran {}", number(ran)),
        };
        let not_run = not_run.iter().filter(|(messages, _)| *messages > 0);
        (self.message)
            .extend(not_run.map(|(messages, why)| format!("; {} {why}", number(*messages))));
        self.message.push('.');
        (self.message).extend((self.problem.iter()).map(|why| format!(" It waits, since {why}.")));
    }
}
