//! Lists, retries and discards what the relay holds.

use oncebox_core::{Params, Row, headers};
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    behind::Behind,
    causes::{self, FailureCause},
    chosen::{Choice, Chosen, STEP},
    event::{EventDetails, EventState, FailedEvent},
    filter::FailedFilter,
};
use crate::{
    database::Database,
    error::{Error, Result},
    history::record::Action,
    listing::{Contents, Page},
    pool::Pool,
    progress::Progress,
    selection::check_reason,
};

const HELD: &str = "
    select 'held_topic' as state, null::uuid as id, topic, null::bytea as key, held_at as at, error,
        null as reason, 0 as place
    from {schema}.outbox_held_topic
    union all
    select 'held', id, topic, key, held_at, error, null, seq from {schema}.outbox_held_event";
const DISCARDED: &str = "
    select 'discarded' as state, id, topic, key, discarded_at as at, error, reason, -number as place
    from {schema}.outbox_discarded";
const BEHIND_TOPIC: &str =
    "select count(*), coalesce(max(seq), 0) from {schema}.outbox where topic = $1";
const SHOW: &str = "
    select 'held', h.id, h.topic, h.key, held_at, error, null, staged_at, partition, headers, payload
    from {schema}.outbox_held_event h join {schema}.outbox using (seq) where h.id = $1
    union all
    select 'discarded', id, topic, key, discarded_at, error, reason || ' (' || discarded_by || ')',
        staged_at, partition, headers, payload
    from {schema}.outbox_discarded where id = $1";
const NOT_HELD: &str =
    "select id from unnest($1) id except select id from {schema}.outbox_held_event";
const BY_IDS: &str = "
    select array_agg(id order by seq), array_agg(seq order by seq)
    from {schema}.outbox_held_event where id in (select unnest($1))";
const END_HOLDS: &str = "select * from {schema}.outbox_end_counted_holds($1, $2, $3, $4, $5, $6)";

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
        let rows = self
            .pool
            .get()
            .await?
            .query(&sql, &filter.params(&[]))
            .await?;
        let events = rows.iter().map(summary).collect::<Result<_>>()?;
        Ok(Page::new(events, filter.limit))
    }

    /// The same, counted by what went wrong, with the commonest first.
    pub async fn by_cause(self, filter: FailedFilter) -> Result<Page<FailureCause>> {
        causes::list(&*self.pool.get().await?, source(&filter), &filter, &[]).await
    }

    /// One held or discarded event, with its headers and payload.
    pub async fn show(self, id: Uuid) -> Result<EventDetails> {
        let database = self.pool.get().await?;
        let rows = database.query(SHOW, &[&id]).await?;
        let row = rows.first().ok_or_else(|| self.unknown(id))?;
        let headers = headers::decode(row.get::<Option<&[u8]>>(9)?.unwrap_or_default());
        Ok(EventDetails {
            summary: summary(row)?,
            staged_at: row.get(7)?,
            partition: row.get(8)?,
            contents: Contents::new(headers.flatten(), row.get(10)?),
        })
    }

    /// The later events of a held event's key.
    pub async fn behind(self, id: Uuid) -> Result<Behind> {
        Behind::event(&*self.pool.get().await?, id).await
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
        let params: Params = &[&ids];
        if let Some(row) = database.query(NOT_HELD, params).await?.first() {
            return Err(self.unknown(row.get(0)?));
        }
        ids.sort_unstable();
        ids.dedup();
        let row = database.query_one(BY_IDS, &[&ids]).await?;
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
        self.end_holds(chosen, None, progress).await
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
        let reason = Some(check_reason(reason)?);
        self.end_holds(chosen, reason, progress).await
    }

    /// Retries, or with a `reason` discards.
    async fn end_holds(
        self,
        chosen: &Chosen<Uuid>,
        reason: Option<&str>,
        mut progress: impl FnMut(Progress),
    ) -> Result<EndedHolds> {
        let (name, (total, last_seq), topics) = match (reason, chosen.behind_topic) {
            (None, _) => ("failed retry", (chosen.count(), 0), &chosen.topics[..]),
            (Some(_), Some(events)) => ("failed discard", events, &chosen.topics[..]),
            (Some(_), None) => ("failed discard", (chosen.count(), 0), &[][..]),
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
        let action = Action::new(name, chosen.selection.clone()).because(reason);
        let begun = self.pool.author.begin(&database, action).await?;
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
                    &reason,
                    &last_seq,
                    &total.saturating_sub(done).cast_signed(),
                ];
                let row = database.query_one(END_HOLDS, params).await?;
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
    if filter.discarded { DISCARDED } else { HELD }
}

async fn matching(database: &Database, filter: &FailedFilter) -> Result<Chosen<Uuid>> {
    let sql = format!(
        "select array_agg(id order by place) filter (where id is not null),
            array_agg(place order by place) filter (where id is not null),
            coalesce(array_agg(topic) filter (where id is null), '{{}}') {}",
        filter.apply_to(HELD)
    );
    let row = database.query_one(&sql, &filter.params(&[])).await?;
    let mut chosen = counted(&row, filter.to_json())?;
    chosen.topics = row.get(2)?;
    if filter.is_whole_topic() && !chosen.topics.is_empty() {
        let topic: Params = &[&filter.topic];
        let row = database.query_one(BEHIND_TOPIC, topic).await?;
        chosen.behind_topic = Some((row.get::<i64>(0)?.unsigned_abs(), row.get(1)?));
    }
    Ok(chosen)
}

/// From a row that begins with the events' ids and their `seq`s.
fn counted(row: &Row, selection: Value) -> Result<Chosen<Uuid>> {
    let mut chosen = Chosen::of_ids(row.get::<Option<_>>(0)?.unwrap_or_default(), selection);
    chosen.seqs = row.get::<Option<_>>(1)?.unwrap_or_default();
    Ok(chosen)
}

/// Reads the columns that every listing starts with.
fn summary(row: &Row) -> Result<FailedEvent> {
    Ok(FailedEvent {
        state: match row.get(0)? {
            "held" => EventState::Held,
            "held_topic" => EventState::HeldTopic,
            _ => EventState::Discarded,
        },
        id: row.get(1)?,
        topic: row.get(2)?,
        key: row.get(3)?,
        since: row.get(4)?,
        error: row.get(5)?,
        reason: row.get(6)?,
    })
}
