//! Listing, cancelling and firing timers.

use std::time::SystemTime;

use serde::Serialize;
use tokio_postgres::{Row, types::Type};
use uuid::Uuid;

use super::{
    summary::OVERDUE,
    timer::{COLUMNS, ScheduledTimer, TimerDetails},
};
use crate::{
    database::{Database, Param},
    error::{Error, Result},
    history::record::{Action, Begun},
    listing::Page,
    pool::Pool,
    selection::Selection,
};

/// It waits for no lock, so it cannot make a deadlock that aborts the application's transaction.
const CANCEL: &str = "
    with cancelled as (
        delete from {schema}.outbox_timer where ctid = any (array(
            select t.ctid from unnest($1, $2) as listed (due_at, seq), lateral (
                select ctid from {schema}.outbox_timer where (due_at, seq) = (listed.due_at, listed.seq)
                for update skip locked) t))
        returning 1)
    select count(*) from cancelled";
const FIRE: &str = "select {schema}.outbox_fire_timers_now($1, $2)";
/// Leaves out what is scheduled meanwhile, or handlers that set their next timer could keep it going.
/// Each step is one transaction, so keep it short even if events are large.
const NEXT_OF_TOPIC: &str = "
    select due_at, seq from {schema}.outbox_timer
    where topic = $1 and scheduled_at <= $2 and (due_at, seq) > (coalesce($3, '-infinity'), $4)
    order by due_at, seq limit 2000";

/// The timers that have not fired. From [`Admin::timers`](crate::Admin::timers).
///
/// A timer is given by its name, or by its event's id as text. Finding one by id reads all timers.
pub struct Timers<'a> {
    pub(crate) pool: &'a Pool,
}

/// Which timers to list. By default, the first 100 to fire.
#[derive(Clone, Debug)]
#[must_use]
pub struct TimerFilter {
    topic: Option<String>,
    key: Option<Vec<u8>>,
    name_prefix: Option<String>,
    overdue: bool,
    limit: u32,
}

/// The outcome of cancelling or firing.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ChangedTimers {
    /// How many were cancelled, or fired.
    pub timers: u64,
    /// How many were selected and left as they were: an open transaction had them locked, or they
    /// had just fired or been replaced.
    pub missed: u64,
}

impl Default for TimerFilter {
    fn default() -> Self {
        Self {
            topic: None,
            key: None,
            name_prefix: None,
            overdue: false,
            limit: 100,
        }
    }
}

impl TimerFilter {
    /// Only this topic.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topic = Some(topic.into());
        self
    }

    /// Only this key.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Only names that start with this.
    pub fn name_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.name_prefix = Some(prefix.into());
        self
    }

    /// Only those that have been due for more than five seconds.
    pub fn overdue(mut self, overdue: bool) -> Self {
        self.overdue = overdue;
        self
    }

    /// The most to list.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = limit;
        self
    }
}

impl Timers<'_> {
    /// In the order in which they fire.
    pub async fn list(&self, filter: TimerFilter) -> Result<Page<ScheduledTimer>> {
        let sql = format!(
            "select {COLUMNS} from {{schema}}.outbox_timer
            where ($1 is null or topic = $1) and ($2 is null or key = $2)
                and ($3 is null or starts_with(name, $3))
                and (not $4 or {OVERDUE})
            order by due_at, seq limit $5"
        );
        let params: &[Param<'_>] = &[
            (&filter.topic, Type::TEXT),
            (&filter.key, Type::BYTEA),
            (&filter.name_prefix, Type::TEXT),
            (&filter.overdue, Type::BOOL),
            (&(i64::from(filter.limit) + 1), Type::INT8),
        ];
        let rows = self.pool.get().await?.query(&sql, params).await?;
        let timers = rows
            .iter()
            .map(ScheduledTimer::from_row)
            .collect::<Result<_>>()?;
        Ok(Page::new(timers, filter.limit))
    }

    /// One timer, with its headers and payload.
    pub async fn show(&self, name_or_id: &str) -> Result<TimerDetails> {
        let columns = format!("{COLUMNS}, partition, headers, payload");
        TimerDetails::from_row(&find(&*self.pool.get().await?, &columns, name_or_id).await?)
    }

    /// Deletes timers, so that they are never published.
    ///
    /// A topic's timers go in steps. After an error, the earlier steps stay done.
    pub async fn cancel(&self, selection: Selection<String>) -> Result<ChangedTimers> {
        self.change("timers cancel", CANCEL, selection).await
    }

    /// Moves timers to the outbox now, in the order of their due times. It goes in steps, as
    /// [`cancel`](Self::cancel) does.
    pub async fn fire(&self, selection: Selection<String>) -> Result<ChangedTimers> {
        self.change("timers fire", FIRE, selection).await
    }

    async fn change(
        &self,
        name: &str,
        sql: &str,
        selection: Selection<String>,
    ) -> Result<ChangedTimers> {
        let (names, topic) = selection.parts()?;
        let (database, mut changed) = (self.pool.get().await?, ChangedTimers::default());
        let begin = || {
            let action = Action::new(name, selection.to_json());
            self.pool.author.begin(&database, action)
        };
        let Some(topic) = topic else {
            let mut keys = Vec::new();
            for name in names {
                keys.push(key_of(&find(&database, "due_at, seq", name).await?)?);
            }
            keys.sort_unstable();
            keys.dedup();
            let begun = begin().await?;
            changed = changed.apply(&database, sql, &keys).await?;
            return begun.finish(changed.timers).await.map(|_| changed);
        };
        let began: SystemTime = database.query_one("select now()", &[]).await?.try_get(0)?;
        let (mut after_due_at, mut after_seq, mut begun) = (None, 0i64, None::<Begun<'_>>);
        loop {
            let params: &[Param<'_>] = &[
                (&topic, Type::TEXT),
                (&began, Type::TIMESTAMPTZ),
                (&after_due_at, Type::TIMESTAMPTZ),
                (&after_seq, Type::INT8),
            ];
            let rows = database.query(NEXT_OF_TOPIC, params).await?;
            let keys = rows.iter().map(key_of).collect::<Result<Vec<_>>>()?;
            let Some(&(due_at, seq)) = keys.last() else {
                return match begun {
                    Some(begun) => begun.finish(changed.timers).await.map(|_| changed),
                    None => Err(Error::not_found(format_args!(
                        "no timer waits for the topic {topic:?}"
                    ))),
                };
            };
            match &begun {
                Some(begun) => begun.count(changed.timers).await?,
                None => begun = Some(begin().await?),
            }
            changed = changed.apply(&database, sql, &keys).await?;
            (after_due_at, after_seq) = (Some(due_at), seq);
        }
    }
}

impl ChangedTimers {
    /// Runs `sql` on these timers, and adds its outcome.
    async fn apply(
        self,
        database: &Database,
        sql: &str,
        keys: &[(SystemTime, i64)],
    ) -> Result<Self> {
        let (due_ats, seqs): (Vec<_>, Vec<_>) = keys.iter().copied().unzip();
        let params: &[Param<'_>] = &[
            (&due_ats, Type::TIMESTAMPTZ_ARRAY),
            (&seqs, Type::INT8_ARRAY),
        ];
        let timers = database
            .query_one(sql, params)
            .await?
            .try_get::<_, i64>(0)? as u64;
        Ok(Self {
            timers: self.timers + timers,
            missed: self.missed + keys.len() as u64 - timers,
        })
    }
}

fn key_of(row: &Row) -> Result<(SystemTime, i64)> {
    Ok((row.try_get(0)?, row.try_get(1)?))
}

/// A name can look like an id, so names come first.
async fn find(database: &Database, columns: &str, name_or_id: &str) -> Result<Row> {
    let sql = format!(
        "(select {columns} from {{schema}}.outbox_timer where name = $1)
        union all
        (select {columns} from {{schema}}.outbox_timer where id = $2)
        limit 1"
    );
    let id = name_or_id.trim().parse::<Uuid>().ok();
    let row = database
        .query(&sql, &[(&name_or_id, Type::TEXT), (&id, Type::UUID)])
        .await?
        .pop();
    row.ok_or_else(|| {
        Error::not_found(format_args!(
            "no timer has the name or id {name_or_id:?}: it has fired or been cancelled, or was never set"
        ))
    })
}
