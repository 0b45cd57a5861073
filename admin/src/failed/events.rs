//! Lists, retries and discards what the relay holds.

use oncebox_core::{Params, Row};
use oncebox_inbox::store::{Runner, history::Reason, set_aside::failed::Decision};
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    behind::Behind,
    causes::{self, FailureCause},
    chosen::{Choice, Chosen},
    event::{EventDetails, EventState, FailedEvent},
    filter::FailedFilter,
};
use crate::{
    database::Database,
    error::{Error, Result},
    listing::{Contents, Page},
    pool::Pool,
    progress::{Progress, STEP},
    store::{holds, outbox},
};

/// The outbox's failures. [`Admin::failed_events`](crate::Admin::failed_events) makes it.
#[derive(Clone, Copy)]
pub struct FailedEvents<'a> {
    pub(crate) pool: &'a Pool,
}

/// The holds that a retry or a discard ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct EndedHolds {
    /// How many events were retried or discarded.
    pub events: u64,
    /// How many whole topics are no longer held.
    pub topics: u64,
}

impl FailedEvents<'_> {
    /// Held topics and then held events, oldest first; or discarded events.
    pub async fn list(self, filter: FailedFilter) -> Result<Page<FailedEvent>> {
        let (rows, page) = (filter.apply_to(source(&filter)), filter.page_clause());
        let sql = format!("select * {rows} order by place, topic {page}");
        let database = self.pool.get().await?;
        let rows = database.rows(&sql, &filter.params(&[])).await?;
        Page::of_rows(&rows, filter.limit.0, summary)
    }

    /// The same, counted by what went wrong, with the commonest first.
    pub async fn by_cause(self, filter: FailedFilter) -> Result<Page<FailureCause>> {
        causes::list(&*self.pool.get().await?, source(&filter), &filter, &[]).await
    }

    /// One held or discarded event, with its headers and payload.
    pub async fn show(self, id: Uuid) -> Result<EventDetails> {
        let database = self.pool.get().await?;
        let rows = database.rows(holds::SHOW, &[&id]).await?;
        let row = rows.first().ok_or_else(|| self.unknown(id))?;
        Ok(EventDetails {
            summary: summary(row)?,
            staged_at: row.named("staged_at")?,
            partition: row.named("partition")?,
            contents: Contents::from_row(row)?,
        })
    }

    /// The later events of a held event's key.
    pub async fn behind(self, id: Uuid) -> Result<Behind> {
        let database = self.pool.get().await?;
        Behind::from_row(&database.row(holds::BEHIND, &[&id]).await?)
    }

    /// Counts the events and topics for a retry or a discard, and changes nothing.
    pub async fn choose(self, choice: impl Into<Choice<Uuid>>) -> Result<Chosen<Uuid>> {
        let choice = choice.into();
        choice.check()?;
        let database = self.pool.get().await?;
        let mut ids = match choice {
            Choice::Ids(ids) => ids,
            Choice::Matching(filter) => return matching(&database, &filter).await,
        };
        if let Some(id) = database.values(holds::NOT_HELD, &[&ids]).await?.first() {
            return Err(self.unknown(*id));
        }
        ids.sort_unstable();
        ids.dedup();
        let row = database.row(holds::WITH_IDS, &[&ids]).await?;
        counted(&row, json!({ "ids": ids }))
    }

    /// Has the relay try again. The rest of each key follows in order.
    ///
    /// It works in steps. After an error, or if this future is dropped, the earlier steps stay done.
    pub async fn retry(
        self,
        chosen: &Chosen<Uuid>,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<EndedHolds> {
        self.end_holds(chosen, Decision::Retry, progress).await
    }

    /// Gives events up, in steps, and lets the rest of each key go on. Copies are kept.
    ///
    /// The events that wait for a held topic go only if it was chosen by its name alone.
    pub async fn discard(
        self,
        chosen: &Chosen<Uuid>,
        reason: &str,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<EndedHolds> {
        let decision = Decision::Discard(Reason::new(reason)?);
        self.end_holds(chosen, decision, progress).await
    }

    async fn end_holds(
        self,
        chosen: &Chosen<Uuid>,
        decision: Decision<'_>,
        mut progress: impl FnMut(Progress),
    ) -> Result<EndedHolds> {
        let (reason, (total, last_seq), topics) = match (decision, chosen.behind_topic) {
            (Decision::Retry, _) => (None, (chosen.count(), 0), &chosen.topics[..]),
            (Decision::Discard(why), Some(events)) => (Some(why), events, &chosen.topics[..]),
            (Decision::Discard(why), None) => (Some(why), (chosen.count(), 0), &[][..]),
        };
        if chosen.ids.is_empty() && topics.is_empty() {
            let what = match chosen.selection["topic"].as_str() {
                Some(topic) => format!("nothing is held on topic {topic:?} that matches"),
                None => "no event is held that matches".to_owned(),
            };
            let command = self.list_command();
            return Err(Error::not_found(format!("{what}: see `{command}`")));
        }
        let database = self.pool.get().await?;
        let action = decision.action(chosen.selection.clone());
        let begun = action.begin(&*database).await?;
        let events = chosen.ids.chunks(STEP).zip(chosen.seqs.chunks(STEP));
        let mut steps: Vec<_> = events.map(|events| (events, None)).collect();
        steps.extend(topics.iter().map(|topic| (Default::default(), Some(topic))));
        let (mut done, mut topics) = (0, 0);
        for ((ids, seqs), topic) in steps {
            let mut unfinished = true;
            while unfinished {
                progress(Progress { done, total });
                let params: Params = &[
                    &ids,
                    &seqs,
                    &topic,
                    &reason.map(Reason::text),
                    &last_seq,
                    &total.saturating_sub(done).cast_signed(),
                ];
                let row = database.row(holds::END, params).await?;
                done += row.get::<i64>(0)? as u64;
                unfinished = row.get(2)?;
                topics += u64::from(!unfinished && row.get::<i64>(1)? > 0);
                begun.count(done).await?;
            }
        }
        progress(Progress { done, total });
        begun.finish(done.max(topics)).await?;
        Ok(EndedHolds {
            events: done,
            topics,
        })
    }

    fn unknown(self, id: Uuid) -> Error {
        let command = self.list_command();
        Error::not_found(format!("no held event has the id {id}: see `{command}`"))
    }

    fn list_command(self) -> String {
        self.pool.schema().command("failed list")
    }
}

fn source(filter: &FailedFilter) -> &'static str {
    if filter.discarded {
        holds::DISCARDED
    } else {
        holds::HELD
    }
}

async fn matching(database: &Database, filter: &FailedFilter) -> Result<Chosen<Uuid>> {
    let sql = format!(
        "select array_agg(id order by place) filter (where id is not null) as ids,
            array_agg(place order by place) filter (where id is not null) as seqs,
            coalesce(array_agg(topic) filter (where id is null), '{{}}') as topics {}",
        filter.apply_to(holds::HELD)
    );
    let row = database.row(&sql, &filter.params(&[])).await?;
    let mut chosen = counted(&row, filter.to_json())?;
    chosen.topics = row.named("topics")?;
    if filter.is_whole_topic() && !chosen.topics.is_empty() {
        let row = database.row(outbox::OF_TOPIC, &[&filter.topic]).await?;
        chosen.behind_topic = Some((
            row.named::<i64>("count")?.unsigned_abs(),
            row.named("last_seq")?,
        ));
    }
    Ok(chosen)
}

fn counted(row: &Row, selection: Value) -> Result<Chosen<Uuid>> {
    let mut chosen = Chosen::of_ids(
        row.named::<Option<_>>("ids")?.unwrap_or_default(),
        selection,
    );
    chosen.seqs = row.named::<Option<_>>("seqs")?.unwrap_or_default();
    Ok(chosen)
}

fn summary(row: &Row) -> Result<FailedEvent> {
    let state: &str = row.named("state")?;
    Ok(FailedEvent {
        state: state.parse().unwrap_or(EventState::Discarded),
        id: row.named("id")?,
        topic: row.named("topic")?,
        key: row.named("key")?,
        since: row.named("at")?,
        error: row.named("error")?,
        reason: row.named("reason")?,
    })
}
