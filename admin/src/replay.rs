//! Staging kept events again.

use std::time::SystemTime;

use oncebox_core::{Param, headers::ORIGINAL_TIME};
use serde::Serialize;
use serde_json::json;

use crate::{
    database::Database,
    error::{Error, Result},
    history::record::{Action, Author},
    progress::Progress,
    text::{exact_timestamp, json_bytes},
};

const MATCHES: &str = "from {schema}.outbox_published
    where ($1 is null or topic = $1) and ($2 is null or key = $2)
        and ($3 is null or published_at >= $3) and ($4 is null or published_at < $4)";
/// An audit would otherwise take a replayed copy for the original.
const NOTE_REPLAY: &str = "
    insert into {schema}.outbox_replay (topic, key, since, until, last_number) values ($1, $2, $3, $4, $5)";
/// Each chunk is one transaction, so keep it short even if events are large.
const CHUNK: u32 = 2000;

/// Which kept events to replay. Each condition narrows it, and it needs at least one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ReplayFilter {
    topic: Option<String>,
    key: Option<Vec<u8>>,
    since: Option<SystemTime>,
    until: Option<SystemTime>,
}

impl ReplayFilter {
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

    /// Only events published at or after this time.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.since = Some(time);
        self
    }

    /// Only events published before this time.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.until = Some(time);
        self
    }

    /// The parameters of [`MATCHES`], and then `more`.
    fn params<'a>(&'a self, more: &[&'a dyn Param]) -> Vec<&'a dyn Param> {
        let own: &[&dyn Param] = &[&self.topic, &self.key, &self.since, &self.until];
        [own, more].concat()
    }
}

/// What a replay would send. Events that are published after it was made are no part of it.
#[derive(Clone, Debug, Serialize)]
pub struct ReplayPlan {
    #[serde(skip)]
    filter: ReplayFilter,
    topics: Vec<(String, u64)>,
    #[serde(skip)]
    last_number: i64,
}

impl ReplayPlan {
    /// Each topic, with its number of events.
    pub fn topics(&self) -> impl Iterator<Item = (&str, u64)> {
        self.topics
            .iter()
            .map(|(topic, events)| (&**topic, *events))
    }

    /// The number of events in all.
    pub fn events(&self) -> u64 {
        self.topics().map(|(_, events)| events).sum()
    }
}

pub(crate) async fn plan(database: &Database, filter: ReplayFilter) -> Result<ReplayPlan> {
    if filter == ReplayFilter::default() {
        return Err(Error::invalid("a replay needs a topic, a key or a time"));
    }
    let survey =
        format!("select topic, count(*), max(number) {MATCHES} group by topic order by topic");
    let (mut topics, mut last_number) = (Vec::new(), None::<i64>);
    for row in database.query(&survey, &filter.params(&[])).await? {
        topics.push((row.get(0)?, row.get::<i64>(1)? as u64));
        last_number = last_number.max(row.get(2)?);
    }
    let last_number = last_number.ok_or_else(|| {
        Error::not_found(
            "no kept event matches: the relay keeps events only while it runs with --keep-published",
        )
    })?;
    Ok(ReplayPlan {
        filter,
        topics,
        last_number,
    })
}

pub(crate) async fn run(
    database: &Database,
    author: &Author,
    plan: &ReplayPlan,
    mut report: impl FnMut(Progress),
) -> Result<u64> {
    let (filter, last) = (&plan.filter, plan.last_number);
    let selection = json!({
        "topic": filter.topic,
        "key": json_bytes(filter.key.as_deref()),
        "since": filter.since.map(exact_timestamp),
        "until": filter.until.map(exact_timestamp),
    });
    let action = Action::new("replay", selection);
    let begun = author.begin(database, action).await?;
    let params = filter.params(&[&last]);
    database.query(NOTE_REPLAY, &params).await?;
    // In `record_time`, the time of staging would count as chosen. It goes first, since a copy of a
    // record has its own already.
    let copy = format!(
        "with chunk as (select * {MATCHES} and number > $5 and number <= $6 order by number limit {CHUNK}),
        staged as (
            insert into {{schema}}.outbox (id, record_time, partition, replayed, topic, key, headers, payload)
            select id, record_time, partition, true, topic, key, case when record_time is null
                then int4send(length(name)) || name || int4send(length(ms)) || ms || coalesce(headers, '')
                else headers end, payload
            from chunk, convert_to('{ORIGINAL_TIME}', 'UTF8') name,
                convert_to(round(date_part('epoch', date_trunc('milliseconds', staged_at)) * 1000)::bigint::text, 'UTF8') ms
            order by number)
        select max(number), count(*) from chunk"
    );
    let (mut done, total) = (0, plan.events());
    let mut copied_to = Some(0i64);
    while let Some(after) = copied_to {
        report(Progress { done, total });
        let params = filter.params(&[&after, &last]);
        let row = database.query_one(&copy, &params).await?;
        copied_to = row.get(0)?;
        done += row.get::<i64>(1)? as u64;
        begun.count(done).await?;
    }
    begun.finish(done).await
}
