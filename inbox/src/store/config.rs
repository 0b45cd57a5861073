//! An inbox's name and settings.

use std::{sync::Arc, time::Duration};

use oncebox_core::{Connection, Params, Row, Schema};

use crate::{
    error::{Error, ErrorKind},
    time::millis,
    transaction::Isolation,
};

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// Generous, since one statement may retry or discard millions of messages.
const DEFAULT_OPERATOR_TIMEOUT: Duration = Duration::from_secs(600);
/// The name is part of every index entry.
const MAX_NAME_BYTES: usize = 200;

/// Whose ids these are, where they live and for how long.
#[derive(Clone, Debug)]
pub(crate) struct InboxConfig {
    pub(crate) name: Arc<str>,
    pub(crate) schema: Schema,
    pub(crate) retention: Duration,
    pub(crate) isolation: Option<Isolation>,
    /// Whether the user has said that no id comes again.
    pub(crate) derives_from_any_id: bool,
    pub(crate) operator_timeout: Duration,
}

impl InboxConfig {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            schema: Schema::default(),
            retention: DEFAULT_RETENTION,
            isolation: None,
            derives_from_any_id: false,
            operator_timeout: DEFAULT_OPERATOR_TIMEOUT,
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let problem = if !(1..=MAX_NAME_BYTES).contains(&self.name.len())
            || self.name.contains(char::is_control)
        {
            format!(
                "a consumer's name must be 1 to {MAX_NAME_BYTES} bytes, without control characters"
            )
        } else if self.retention.as_millis() == 0 {
            "a retention of zero would remember no id: give it a length".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Invalid, problem))
    }

    pub(super) fn consumer(&self) -> &str {
        &self.name
    }

    pub(super) fn retention_ms(&self) -> i64 {
        millis(self.retention)
    }

    /// Runs a statement on the inbox's tables, inside an open transaction.
    pub(super) async fn query(
        &self,
        mut connection: Connection<'_>,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, Error> {
        Ok(connection.query(&self.schema, sql, params).await?)
    }
}
