//! Adds to each record what every consumer of its topic did with it.

use std::{collections::HashMap, time::SystemTime};

use oncebox_core::Params;
use oncebox_inbox::{
    MessageId,
    store::{Runner, known_ids, offsets::progress},
};

use super::{
    found::{Found, Position},
    set_aside::{self, Stored},
    timeline::{Place, Step, StepState},
};
use crate::{
    consumers::settings::{ConsumerId, Settings},
    database::Database,
    error::Result,
};

/// Under a window, the times belong to this occurrence only if it is the id's only one.
const FATES: &str = "
    select fate, case when occurrences = 1 then handled_at end, case when occurrences = 1 then rerun_at end
    from {schema}.inbox_fates($1, {schema}.inbox_known_as($1, $2, $6), $3, $4, $5) order by place";

/// What one consumer's inbox says about one record.
struct Fate {
    id: ConsumerId,
    name: String,
    handled_at: Option<SystemTime>,
    rerun_at: Option<SystemTime>,
}

/// What is known of one consumer.
struct Inbox<'a> {
    consumer: &'a Settings,
    /// Where it began each partition, and how far it has finished.
    offsets: HashMap<(String, i32), (i64, i64)>,
    fates: HashMap<Position, Fate>,
    /// The records that have each id and timestamp.
    twins: HashMap<(ConsumerId, Option<i64>), Vec<Position>>,
}

pub(super) async fn add_steps(
    database: &Database,
    consumers: &[Settings],
    found: &mut [Found],
) -> Result<()> {
    let stored = set_aside::of_records(database, found).await?;
    let mut stored_at = HashMap::<_, Vec<_>>::new();
    for row in &stored {
        let place = (&*row.consumer, row.position.clone());
        stored_at.entry(place).or_default().push(row);
    }
    for consumer in consumers {
        let inbox = Inbox::read(database, consumer, found).await?;
        for found in found.iter_mut() {
            let Some(at) = &found.position else { continue };
            let rows = stored_at.remove(&(&*consumer.name, at.clone()));
            let rows = rows.unwrap_or_default();
            let mut steps = Vec::new();
            if consumer.reads(&at.topic) && rows.iter().all(|row| row.is_rerun) {
                steps = inbox.steps(at, &stored);
            }
            steps.extend(rows.iter().map(|row| row.step.clone()));
            found.event.steps.extend(steps.into_iter().map(|step| Step {
                consumer: Some(consumer.name.clone()),
                partition: Some(at.partition),
                offset: Some(at.offset),
                ..step
            }));
        }
    }
    Ok(())
}

/// For an id without a record: the inboxes that have handled a message with it.
pub(super) async fn of_id_alone(database: &Database, id: &MessageId) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for row in known_ids::handled(database, &id.stored()).await? {
        steps.push(Step {
            consumer: Some(row.named("consumer")?),
            ..Step::new(
                Place::Consumer,
                StepState::Processed,
                row.named("handled_at")?,
            )
        });
    }
    Ok(steps)
}

impl<'a> Inbox<'a> {
    async fn read(database: &Database, consumer: &'a Settings, found: &[Found]) -> Result<Self> {
        let mut inbox = Self {
            consumer,
            offsets: HashMap::new(),
            fates: HashMap::new(),
            twins: HashMap::new(),
        };
        // The offsets first: an id that is absent afterwards was then not merely late.
        for read in progress::extents(database, &consumer.name).await? {
            let offsets = (read.first_read, read.reached);
            inbox.offsets.insert((read.topic, read.number), offsets);
        }
        let records: Vec<_> = (found.iter())
            .filter_map(|found| {
                let mut ids = found.consumer_ids.iter();
                let (_, id) = ids.find(|(name, _)| *name == consumer.name)?;
                Some((found.position.as_ref()?, id))
            })
            .collect();
        let (ids, bare_ids): (Vec<_>, Vec<_>) = records
            .iter()
            .map(|(_, id)| (&id.stored, id.bare()))
            .unzip();
        let times: Vec<_> = records.iter().map(|(at, _)| at.time).collect();
        let params: Params = &[
            &consumer.name,
            &ids,
            &times,
            &consumer.window_ms,
            &consumer.retention_ms,
            &bare_ids,
        ];
        for ((at, id), row) in records.into_iter().zip(database.rows(FATES, params).await?) {
            let fate = Fate {
                id: id.clone(),
                name: row.get(0)?,
                handled_at: row.get(1)?,
                rerun_at: row.get(2)?,
            };
            inbox.fates.insert(at.clone(), fate);
            let twins = inbox.twins.entry((id.clone(), at.time)).or_default();
            twins.push(at.clone());
        }
        Ok(inbox)
    }

    /// For a record that is not set aside itself.
    fn steps(&self, at: &Position, stored: &[Stored]) -> Vec<Step> {
        let step = |state, time| Step::new(Place::Consumer, state, time);
        let because = |state, detail: &str| {
            let detail = Some(detail.to_owned());
            vec![Step {
                detail,
                ..step(state, None)
            }]
        };
        let unknown = |why| because(StepState::Unknown, why);
        let offsets = self.offsets.get(&(at.topic.clone(), at.partition));
        let (first, finished) = offsets.copied().unwrap_or_default();
        let Some(fate) = self.fates.get(at) else {
            return unknown(
                match (&self.consumer.id_source, self.consumer.has_reported) {
                    (Some(_), _) => {
                        "the record has no id for this consumer, or Kafka no longer has it"
                    }
                    (None, true) => "only the consumer can apply its custom id source",
                    (None, false) => "the consumer has never reported its id source",
                },
            );
        };
        let twins = &self.twins[&(fate.id.clone(), at.time)];
        let same_partition =
            |other: &Position| (&other.topic, other.partition) == (&at.topic, at.partition);
        let is_copy_of_stored = || {
            let mut rows = stored.iter().filter(|row| !row.is_rerun);
            rows.any(|row| row.consumer == self.consumer.name && row.id.seen == fate.id.seen)
        };
        match fate.name.as_str() {
            "handled"
                if twins
                    .iter()
                    .any(|other| same_partition(other) && other < at) =>
            {
                vec![step(StepState::Duplicate, None)]
            }
            "handled" if !twins.iter().all(same_partition) => unknown(
                "one of the copies with this id and timestamp was processed, and the others are duplicates",
            ),
            "handled" => {
                let rerun = fate
                    .rerun_at
                    .map(|time| step(StepState::Reprocessed, Some(time)));
                let first = step(StepState::Processed, fate.handled_at);
                [first].into_iter().chain(rerun).collect()
            }
            "duplicate" if at.offset >= finished => because(
                StepState::Duplicate,
                "if the consumer has not dropped it yet, it will",
            ),
            "duplicate" => vec![step(StepState::Duplicate, None)],
            "set_aside" | "discarded" if is_copy_of_stored() => {
                vec![step(StepState::Duplicate, None)]
            }
            "set_aside" | "discarded" => unknown("it was set aside just now: trace it again"),
            "absent" if offsets.is_none() => unknown("the consumer has not begun this partition"),
            "absent" if at.offset >= finished => {
                because(StepState::Waiting, "the consumer has not finished it yet")
            }
            "absent" if at.offset < first => {
                unknown("the consumer is not known to have read this far back")
            }
            "absent" => unknown("its id has been pruned, or it lay in a gap"),
            _ => unknown("the inbox no longer remembers the copies from that time"),
        }
    }
}
