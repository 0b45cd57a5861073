//! Begins, watches and cancels a consumer's reruns.

use oncebox_core::{Params, time::millis_of};
use oncebox_inbox::{
    MessageId,
    store::{
        Runner,
        history::{Action, selection_text},
        offsets::progress::{self, Extent},
        reruns::requests,
        set_aside::queued,
    },
};
use serde_json::json;
use uuid::Uuid;

use super::{
    dry_run,
    request::RerunRequest,
    status::{Rerun, RerunForecast},
};
use crate::{
    consumers::{names, settings::Settings},
    database::Database,
    error::{Error, Result},
    kafka::Kafka,
    pool::Pool,
    progress::Progress,
    text::printable,
};

const REQUEST: &str = "select * from {schema}.inbox_request_rerun($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13::jsonb, $14)";

/// One consumer's reruns. [`Admin::reruns`](crate::Admin::reruns) makes it.
#[derive(Clone, Copy)]
pub struct Reruns<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) kafka: &'a Result<Kafka>,
    pub(crate) consumer: &'a str,
}

impl Reruns<'_> {
    /// Reads Kafka and counts what [`begin`](Self::begin) would run. It changes nothing.
    pub async fn forecast(
        self,
        request: &RerunRequest,
        progress: impl FnMut(Progress) + Send + 'static,
    ) -> Result<RerunForecast> {
        let database = self.pool.get().await?;
        let consumer = self.checked(&database, request).await?;
        dry_run::run(&database, self.kafka.clone()?, consumer, request, progress).await
    }

    /// Asks the consumer to handle the selected messages once more. It does that by itself, now or
    /// whenever it next runs.
    ///
    /// The same request [resumes](Rerun::resumed) this rerun, until it has been searched to its end
    /// and [acknowledged](Self::acknowledge). So a caller that dies can safely ask again.
    pub async fn begin(self, request: &RerunRequest) -> Result<Rerun> {
        let database = self.pool.get().await?;
        self.checked(&database, request).await?;
        let (author, selection) = (&database.author, selection_text(request.to_json()));
        let params: Params = &[
            &self.consumer,
            &request.topic,
            &request.key,
            &request.id.as_ref().map(MessageId::as_bytes),
            &request.since.map(millis_of),
            &request.until.map(millis_of),
            &request.new_ids,
            &request.repeat_effects,
            &author.actor,
            &selection,
            &author.reason,
            &request.counted.at,
            &request.counted.offsets.as_ref().map(ToString::to_string),
            &request.new_event_ids,
        ];
        let row = database.row(REQUEST, params).await?;
        let (id, outcome): (Uuid, &str) = (row.get(0)?, row.get(1)?);
        if outcome == "similar" {
            let command = |flag| {
                let consumer = printable(self.consumer);
                let arguments = format!("reprocess --consumer {consumer} --{flag} {id}");
                database.schema.command(&arguments)
            };
            return Err(Error::invalid(format!(
                "an earlier rerun differs from this one only in its times, and was not seen to its \
                 end. So that nothing runs twice by mistake, first run `{}` or `{}`",
                command("resume"),
                command("cancel")
            )));
        }
        let mut rerun = Rerun::read(&database, self.consumer, id).await?;
        rerun.resumed = outcome == "same";
        Ok(rerun)
    }

    /// How far a rerun has come.
    pub async fn status(self, id: Uuid) -> Result<Rerun> {
        Rerun::read(&*self.pool.get().await?, self.consumer, id).await
    }

    /// Notes that an operator has seen how a rerun went, so that the same request begins another.
    pub async fn acknowledge(self, id: Uuid) -> Result<()> {
        requests::acknowledge(&*self.pool.get().await?, self.consumer, id).await
    }

    /// Ends a rerun's search, and returns how many queued messages it took back. Those that are
    /// running, or have failed, stay.
    pub async fn cancel(self, id: Uuid) -> Result<u64> {
        let database = &*self.pool.get().await?;
        Rerun::read(database, self.consumer, id).await?;
        let action = Action::new("reprocess --cancel", json!({ "rerun": id })).of(self.consumer);
        let begun = action.begin(database).await?;
        requests::end_search(database, id).await?;
        begun.finish(queued::take_back(database, id).await?).await
    }

    /// Returns the consumer, and the partitions that the request covers.
    async fn checked(
        self,
        database: &Database,
        request: &RerunRequest,
    ) -> Result<(Settings, Vec<Extent>)> {
        let name = self.consumer;
        names::check(database, name).await?;
        let consumer = Settings::read(database, Some(name)).await?.pop();
        let consumer = consumer.filter(|c| c.has_reported).ok_or_else(|| {
            Error::invalid(format!(
                "consumer {name:?} has never reported, so it cannot run messages again: it must read \
                 Kafka, and pass `{}`",
                database.schema.command("check --access inbox --role ROLE")
            ))
        })?;
        request.check(&consumer)?;
        let topics = request
            .topic
            .clone()
            .map_or(consumer.topics.clone(), |t| vec![t]);
        let mut read = progress::extents(database, name).await?;
        read.retain(|partition| topics.contains(&partition.topic));
        match read.is_empty() {
            false => Ok((consumer, read)),
            true => Err(Error::not_found(format!(
                "consumer {name:?} has not read {} yet, so there is nothing to run again",
                topics.join(" or ")
            ))),
        }
    }
}
