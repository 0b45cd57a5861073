//! Records an action before it changes anything, so that one which is killed is on record too.

use oncebox_core::Params;
use serde_json::Value;
use uuid::Uuid;

use crate::{database::Database, error::Result};

const BEGIN: &str = "select {schema}.history_begin($1, $2, $3, $4, $5)";
/// Its commit waits for the disk, and so for all of the action that it counts.
const COUNT: &str = "select {schema}.history_count($1, $2, $3),
    case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) end";

/// Who acts, and why.
#[derive(Clone, Default)]
pub(crate) struct Author {
    pub(crate) actor: Option<String>,
    pub(crate) reason: Option<String>,
}

pub(crate) struct Action<'a> {
    /// The command that does it.
    pub(crate) name: &'a str,
    pub(crate) consumer: Option<&'a str>,
    pub(crate) selection: Value,
    /// Wins over the author's.
    pub(crate) reason: Option<&'a str>,
}

/// An action that is on record, and has not finished.
pub(crate) struct Begun<'a> {
    database: &'a Database,
    id: Uuid,
}

impl<'a> Action<'a> {
    pub(crate) fn new(name: &'a str, selection: Value) -> Self {
        Self {
            name,
            consumer: None,
            selection,
            reason: None,
        }
    }

    pub(crate) fn of(mut self, consumer: impl Into<Option<&'a str>>) -> Self {
        self.consumer = consumer.into();
        self
    }

    pub(crate) fn because(mut self, reason: impl Into<Option<&'a str>>) -> Self {
        self.reason = reason.into();
        self
    }
}

impl Author {
    pub(crate) async fn begin<'d>(
        &self,
        database: &'d Database,
        action: Action<'_>,
    ) -> Result<Begun<'d>> {
        let selection = selection_text(action.selection);
        let reason = action.reason.or(self.reason.as_deref());
        let params: Params = &[
            &self.actor,
            &action.name,
            &action.consumer,
            &selection,
            &reason,
        ];
        let id = database.query_one(BEGIN, params).await?.get(0)?;
        Ok(Begun { database, id })
    }

    /// For an action of one step, whose `work` returns its count.
    pub(crate) async fn record(
        &self,
        database: &Database,
        action: Action<'_>,
        work: impl Future<Output = Result<u64>>,
    ) -> Result<u64> {
        let begun = self.begin(database, action).await?;
        begun.finish(work.await?).await
    }
}

impl Begun<'_> {
    pub(crate) async fn count(&self, so_far: u64) -> Result<()> {
        self.write(so_far, false).await
    }

    /// Returns `count`.
    pub(crate) async fn finish(self, count: u64) -> Result<u64> {
        self.write(count, true).await.map(|()| count)
    }

    async fn write(&self, count: u64, finished: bool) -> Result<()> {
        let params: Params = &[&self.id, &count.cast_signed(), &finished];
        self.database.query(COUNT, params).await.map(drop)
    }
}

/// Without the conditions that were not given.
pub(crate) fn selection_text(mut selection: Value) -> String {
    if let Some(fields) = selection.as_object_mut() {
        fields.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
    }
    selection.to_string()
}
