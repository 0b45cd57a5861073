//! Checks which messages are to run again, and asks their consumer.

use oncebox_core::{Params, time::millis_of};
use oncebox_inbox::{
    MessageId,
    store::{
        Runner,
        history::json_text,
        offsets::progress::{self, Extent},
    },
};
use serde_json::Value;
use uuid::Uuid;

use super::status::{Reached, Rerun};
use crate::{
    actions::action::Action,
    consumers::{names, settings::Settings},
    database::Database,
    error::{Error, Result},
    filter::Filter,
};

const REQUEST: &str = "select * from {schema}.inbox_request_rerun($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13::jsonb, $14)";

#[derive(Clone)]
pub(crate) struct Request {
    pub(super) consumer: Settings,
    /// Those that it covers.
    pub(super) partitions: Vec<Extent>,
    pub(super) filter: Filter,
    pub(crate) new_ids: bool,
    pub(crate) new_event_ids: bool,
    repeat_effects: bool,
    /// If it was counted, it leaves out what the consumer has reached since.
    pub(crate) reached: Reached,
}

impl Request {
    pub(crate) async fn checked(
        database: &Database,
        action: Action,
        filter: Filter,
    ) -> Result<Self> {
        let (
            Some(name),
            Action::Reprocess {
                new_ids,
                new_event_ids,
                repeat_effects,
            },
        ) = (&filter.consumer, action)
        else {
            return Err(Error::invalid("a rerun needs the name of its consumer"));
        };
        names::check(database, name).await?;
        let consumer = Settings::read(database, Some(name)).await?.pop();
        let consumer = consumer.filter(|c| c.has_reported).ok_or_else(|| {
            Error::invalid(format!(
                "consumer {name:?} has never reported, so it cannot run messages again: it must read \
                 Kafka, and pass `{}`",
                database.schema.command("check --access inbox --role ROLE")
            ))
        })?;
        check(&filter, &consumer, repeat_effects)?;
        let topics = (filter.topic.clone()).map_or(consumer.topics.clone(), |topic| vec![topic]);
        let mut partitions = progress::extents(database, name).await?;
        partitions.retain(|partition| topics.contains(&partition.topic));
        if partitions.is_empty() {
            return Err(Error::not_found(format!(
                "consumer {name:?} has not read {} yet, so there is nothing to run again",
                topics.join(" or ")
            )));
        }
        Ok(Self {
            consumer,
            partitions,
            filter,
            new_ids,
            new_event_ids,
            repeat_effects,
            reached: Reached::default(),
        })
    }

    /// As the history shows it.
    pub(crate) fn selection(&self) -> Value {
        let mut selection = Value::from(self.filter.given());
        selection["consumer"].take();
        selection["new_ids"] = self.new_ids.into();
        selection["new_event_ids"] = self.new_event_ids.into();
        selection["repeat_effects"] = self.repeat_effects.into();
        selection
    }

    pub(crate) async fn begin(&self, database: &Database) -> Result<Rerun> {
        let (consumer, filter, author) = (&self.consumer.name, &self.filter, &database.author);
        let params: Params = &[
            consumer,
            &filter.topic,
            &filter.key,
            &filter.id.as_ref().map(MessageId::as_bytes),
            &filter.since.map(millis_of),
            &filter.until.map(millis_of),
            &self.new_ids,
            &self.repeat_effects,
            &author.actor,
            &json_text(self.selection()),
            &author.reason,
            &self.reached.at,
            &self.reached.offsets.as_ref().map(ToString::to_string),
            &self.new_event_ids,
        ];
        let row = database.row(REQUEST, params).await?;
        let (id, outcome): (Uuid, &str) = (row.get(0)?, row.get(1)?);
        if outcome == "similar" {
            let [resume, cancel] = ["resume", "cancel"].map(|flag| {
                (database.schema).command(&format!("reprocess --consumer {consumer} --{flag} {id}"))
            });
            return Err(Error::invalid(format!(
                "an earlier rerun differs from this one only in its times, and was not seen to its \
                 end. So that nothing runs twice by mistake, first run `{resume}` or `{cancel}`"
            )));
        }
        let mut rerun = Rerun::read(database, consumer, id).await?;
        rerun.resumed = outcome == "same";
        Ok(rerun)
    }
}

fn check(filter: &Filter, consumer: &Settings, repeat_effects: bool) -> Result<()> {
    let Filter {
        key,
        id,
        since,
        until,
        ..
    } = filter;
    let problem = if !(key.is_some() || id.is_some() || since.or(*until).is_some() || filter.all) {
        "nothing is selected: give a key, an id or a time, or ask for all messages"
    } else if since.zip(*until).is_some_and(|(a, b)| a >= b) {
        "no time is both since the one and until the other: swap them"
    } else if id.as_ref().is_some_and(|id| id.as_bytes().is_empty()) {
        "the id is empty, and no message has that one"
    } else if consumer.at_most_once && !repeat_effects {
        "the consumer is at-most-once, so a rerun does each effect a second time: \
         if you want that, add --repeat-effects"
    } else if let Some(topic) = filter.topic.as_ref().filter(|topic| !consumer.reads(topic)) {
        return Err(Error::not_found(format!(
            "consumer {:?} does not read the topic {topic:?}: it reads {}",
            consumer.name,
            consumer.topics.join(", ")
        )));
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}
