//! The table `operator_history`. An action is recorded before it changes anything, so that one which
//! is killed is on record too.

use std::time::SystemTime;

use oncebox_core::{Params, Row};
use serde_json::Value;
use uuid::Uuid;

use super::{reruns::requests::OUTCOME, runner::Runner};
use crate::error::{Error, ErrorKind};

const BEGIN: &str = "select {schema}.history_begin($1, $2, $3, $4, $5, $6)";

/// Its commit waits for the disk, and so for all of the action that it counts.
const COUNT: &str = "select {schema}.history_count($1, $2, $3, $4, $5),
    case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) end";

const MAY_READ: &str = "select has_table_privilege('{schema}.operator_history', 'select')";

/// An entry begins just before its change, so the index on time finds it in a history of any length.
const PAUSE: &str = "
    select coalesce(actor, role) as who, reason from (
        select * from {schema}.operator_history
        where began_at between $2::timestamptz - interval '1 min' and $2 and consumer is not distinct from $1
            and action in ('pause', 'resume') and (count > 0 or not finished)
        order by began_at desc limit 1
    ) as last where action = 'pause'";

/// What an operator is about to do.
#[derive(Debug)]
pub struct Entry<'a> {
    /// The command that does it.
    name: &'a str,
    consumer: Option<&'a str>,
    selection: Value,
    counted: Option<Value>,
    /// Wins over the author's.
    reason: Option<&'a str>,
}

/// An action that is on record, and has not finished.
#[derive(Debug)]
pub struct Begun<'a, R> {
    runner: &'a R,
    id: Uuid,
}

impl<'a> Entry<'a> {
    pub fn new(name: &'a str, selection: Value) -> Self {
        Self {
            name,
            consumer: None,
            selection,
            counted: None,
            reason: None,
        }
    }

    pub fn of(mut self, consumer: impl Into<Option<&'a str>>) -> Self {
        self.consumer = consumer.into();
        self
    }

    /// The rows that it is about to change.
    pub fn counted(mut self, counted: Value) -> Self {
        self.counted = Some(counted);
        self
    }

    pub fn because(mut self, reason: impl Into<Option<Reason<'a>>>) -> Self {
        self.reason = reason.into().map(Reason::text);
        self
    }

    pub async fn begin<R: Runner>(self, runner: &R) -> Result<Begun<'_, R>, R::Error> {
        let (author, selection) = (runner.author(), json_text(self.selection));
        let (actor, reason) = (&author.actor, self.reason.or(author.reason.as_deref()));
        let counted = self.counted.map(json_text);
        let params: Params = &[
            actor,
            &self.name,
            &self.consumer,
            &selection,
            &reason,
            &counted,
        ];
        let id = runner.value(BEGIN, params).await?;
        Ok(Begun { runner, id })
    }
}

impl<R: Runner> Begun<'_, R> {
    pub async fn count(&self, so_far: u64) -> Result<(), R::Error> {
        self.end(so_far, false, None).await
    }

    /// Returns `count`.
    pub async fn finish(self, count: u64) -> Result<u64, R::Error> {
        self.end(count, true, None).await.map(|()| count)
    }

    /// `said` is the outcome's name and its message.
    pub async fn end(
        &self,
        count: u64,
        finished: bool,
        said: Option<(&str, &str)>,
    ) -> Result<(), R::Error> {
        let (outcome, message) = said.unzip();
        let params: Params = &[
            &self.id,
            &count.cast_signed(),
            &finished,
            &outcome,
            &message,
        ];
        self.runner.rows(COUNT, params).await.map(drop)
    }
}

/// Why something is given up. It is never blank.
#[derive(Clone, Copy, Debug)]
pub struct Reason<'a>(&'a str);

impl<'a> Reason<'a> {
    pub fn new(text: &'a str) -> Result<Self, Error> {
        let blank = "the reason is blank: say why, in a few words";
        match text.trim() {
            "" => Err(Error::new(ErrorKind::Invalid, blank)),
            _ => Ok(Self(text)),
        }
    }

    pub fn text(self) -> &'a str {
        self.0
    }
}

/// The entry that paused a consumer, or else the relay, at this time. `None` for a role that may not read it.
pub async fn pause<R: Runner>(
    runner: &R,
    consumer: Option<&str>,
    at: SystemTime,
) -> Result<Option<Row>, R::Error> {
    match runner.value(MAY_READ, &[]).await? {
        true => Ok(runner.rows(PAUSE, &[&consumer, &at]).await?.pop()),
        false => Ok(None),
    }
}

/// Without null or false fields, and in ASCII, since the database's encoding may lack a key's characters.
pub fn json_text(mut value: Value) -> String {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
    }
    let ascii = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..128) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.to_string().encode_utf16().map(ascii).collect()
}

/// The newest first. A rerun outlives its command, so its count comes from `inbox_rerun_partition`.
pub async fn list<R: Runner>(
    runner: &R,
    consumer: Option<&str>,
    since: Option<SystemTime>,
    limit: i64,
) -> Result<Vec<Row>, R::Error> {
    let sql = format!(
        "select id, began_at, actor, role, action, consumer, selection::text, reason, counted::text, outcome, message,
            coalesce(rerun.count, entry.count) as count, coalesce(rerun.finished, entry.finished) as finished
        from (
            select * from {{schema}}.operator_history
            where ($1 is null or consumer = $1) and ($2 is null or began_at >= $2)
            order by began_at desc limit $3
        ) as entry, lateral ({OUTCOME} where rerun = entry.id) as rerun
        order by began_at desc"
    );
    runner.rows(&sql, &[&consumer, &since, &limit]).await
}
