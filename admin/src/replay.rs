//! Staging kept events again.

use std::time::SystemTime;

use oncebox_core::Param;
use oncebox_inbox::store::{Runner, history::Action};
use serde::Serialize;
use serde_json::json;

use crate::{
    database::Database,
    error::{Error, Result},
    progress::Progress,
    store::kept,
    text::{exact_timestamp, json_bytes},
};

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

    /// The parameters that select kept events, and then `more`.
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
    let (mut topics, mut last_number) = (Vec::new(), None::<i64>);
    for row in database.rows(&kept::survey(), &filter.params(&[])).await? {
        topics.push((row.named("topic")?, row.named::<i64>("count")? as u64));
        last_number = last_number.max(row.named("last_number")?);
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
    let begun = Action::new("replay", selection).begin(database).await?;
    let params = filter.params(&[&last]);
    database.rows(kept::NOTE_REPLAY, &params).await?;
    let (mut done, total) = (0, plan.events());
    let mut copied_to = Some(0i64);
    while let Some(after) = copied_to {
        report(Progress { done, total });
        let params = filter.params(&[&after, &last]);
        let row = database.row(&kept::replay_step(), &params).await?;
        copied_to = row.named("last_number")?;
        done += row.named::<i64>("count")? as u64;
        begun.count(done).await?;
    }
    begun.finish(done).await
}
