//! Adds to each record what every consumer of its topic did with it.

use std::{collections::HashMap, time::SystemTime};

use oncebox_core::time::time_from_millis;
use oncebox_inbox::{
    MessageId,
    store::{known_ids, offsets::progress},
};

use super::{
    found::{Found, Position},
    reruns::{self, Handled, Search},
    set_aside::{self, Stored},
    timeline::{Place, Step, StepState},
};
use crate::{
    consumers::{
        hindrance,
        settings::{ConsumerId, Settings},
    },
    database::Database,
    error::Result,
    text::exact_timestamp,
};

/// What one consumer's inbox says about one record.
struct Fate {
    id: ConsumerId,
    name: String,
    handled_at: Option<SystemTime>,
    rerun_at: Option<SystemTime>,
    /// Under a window, the times belong to this occurrence only if it is the id's only one.
    is_only: bool,
    /// The timestamp of the copy that the consumer accepted.
    accepted_time: Option<i64>,
}

/// What is known of one consumer.
struct Inbox<'a> {
    consumer: &'a Settings,
    /// Where it began each partition, and how far it has finished.
    offsets: HashMap<(String, i32), (i64, i64)>,
    fates: HashMap<Position, Fate>,
    /// The records that have each id and timestamp.
    twins: HashMap<(ConsumerId, Option<i64>), Vec<Position>>,
    searches: Vec<Search>,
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
            let is_read = consumer.reads(&at.topic) && rows.iter().all(|row| row.rerun.is_some());
            let mut steps = Vec::from_iter(is_read.then(|| inbox.step(at, &stored)));
            match (steps.first().map(|step| step.state), inbox.fates.get(at)) {
                (Some(StepState::Processed), Some(fate)) => {
                    let record = Handled {
                        at,
                        key: found.event.key.as_deref(),
                        id: fate.id.seen.as_bytes(),
                        handled_at: steps[0].at,
                        rerun_at: fate.rerun_at,
                        is_only: fate.is_only,
                    };
                    steps.extend(reruns::steps(&inbox.searches, &record, &rows));
                }
                _ => steps.extend(rows.iter().map(|row| row.step.clone())),
            }
            found.event.steps.extend(steps.into_iter().map(|step| Step {
                consumer: Some(consumer.name.clone()),
                partition: Some(at.partition),
                offset: Some(at.offset),
                ..step
            }));
        }
    }
    add_hindrances(database, found).await
}

/// Says of each waiting message what keeps its consumer from getting on.
async fn add_hindrances(database: &Database, found: &mut [Found]) -> Result<()> {
    let steps = found.iter_mut().flat_map(|found| &mut found.event.steps);
    let mut known = HashMap::new();
    for step in steps.filter(|step| step.state == StepState::Waiting) {
        let Some((name, detail)) = step.consumer.as_deref().zip(step.detail.as_mut()) else {
            continue;
        };
        if !known.contains_key(name) {
            known.insert(name, hindrance::of_work(database, name, &[]).await?);
        }
        detail.extend(known[name].iter().map(|why| format!("; {why}")));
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
            searches: reruns::read(database, &consumer.name, found).await?,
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
        let ids = records.iter().map(|(_, id)| (&*id.stored, id.bare()));
        let (ids, times) = (ids.unzip(), records.iter().map(|(at, _)| at.time).collect());
        let (window, retention) = (consumer.window_ms, consumer.retention_ms);
        let rows =
            known_ids::fates(database, &consumer.name, ids, times, window, retention).await?;
        for ((at, id), row) in records.into_iter().zip(rows) {
            let fate = Fate {
                id: id.clone(),
                name: row.named("fate")?,
                handled_at: row.named("handled_at")?,
                rerun_at: row.named("rerun_at")?,
                is_only: row.named::<i32>("occurrences")? == 1,
                accepted_time: row.named("accepted_time")?,
            };
            inbox.fates.insert(at.clone(), fate);
            let twins = inbox.twins.entry((id.clone(), at.time)).or_default();
            twins.push(at.clone());
        }
        Ok(inbox)
    }

    /// For a record that is not set aside itself.
    fn step(&self, at: &Position, stored: &[Stored]) -> Step {
        let because = |state, why: &str| Step::new(Place::Consumer, state, None).with_detail(why);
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
        let first_twin = |time| {
            let twins = self.twins.get(&(fate.id.clone(), time))?;
            let first = twins.iter().min()?;
            // Across partitions, nothing tells which came first.
            twins
                .iter()
                .all(|twin| twin.is_beside(first))
                .then_some(first)
        };
        let stored_copy = |time: Option<i64>| {
            let rows = stored.iter().filter(|row| row.rerun.is_none());
            rows.filter(|row| row.consumer == self.consumer.name && row.id.seen == fate.id.seen)
                .map(|row| &row.position)
                .find(|other| time.is_none() || other.time == time)
        };
        let duplicate = |of: &str| because(StepState::Duplicate, of);
        let mut twins = self.twins[&(fate.id.clone(), at.time)].iter();
        let is_later_twin = twins.any(|twin| twin.is_beside(at) && twin < at);
        match fate.name.as_str() {
            "handled" if is_later_twin => duplicate(&self.of_what(fate, first_twin(at.time))),
            "handled" if first_twin(at.time).is_none() => unknown(
                "one of the copies with this id and timestamp was processed, and the others are duplicates",
            ),
            "handled" => {
                let time = fate.handled_at.filter(|_| fate.is_only);
                Step::new(Place::Consumer, StepState::Processed, time)
            }
            "duplicate" => {
                let time = fate.accepted_time;
                let original = stored_copy(time).or(time.and(first_twin(time)));
                let of_what = self.of_what(fate, original);
                match at.offset < finished {
                    true => duplicate(&of_what),
                    false => duplicate(&format!(
                        "{of_what}; if the consumer has not dropped it yet, it will"
                    )),
                }
            }
            "set_aside" | "discarded" if stored_copy(at.time).is_some() => {
                duplicate(&self.of_what(fate, stored_copy(at.time)))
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

    /// Names the accepted copy of a duplicate, as far as it is known.
    fn of_what(&self, fate: &Fate, original: Option<&Position>) -> String {
        let is_found = (self.twins).contains_key(&(fate.id.clone(), fate.accepted_time));
        let time = fate.accepted_time.and_then(time_from_millis);
        match (original, time.map(exact_timestamp)) {
            (Some(at), _) => format!(
                "of the record in {}, partition {}, offset {}",
                at.topic, at.partition, at.offset
            ),
            (None, Some(time)) if is_found => {
                format!("of one of the records with the timestamp {time}")
            }
            (None, Some(time)) => {
                format!("of a record with the timestamp {time}, which this trace did not find")
            }
            (None, None) => "the inbox does not know which copy it accepted".to_owned(),
        }
    }
}
