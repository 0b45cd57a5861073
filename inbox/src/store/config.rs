//! An inbox's name and settings.

use std::{sync::Arc, time::Duration};

use oncebox_core::{Connection, Params, Row, Schema, time::millis};

use crate::{
    error::{Error, ErrorKind},
    transaction::Isolation,
};

pub(super) const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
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
}

impl InboxConfig {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            schema: Schema::default(),
            retention: DEFAULT_RETENTION,
            isolation: None,
            derives_from_any_id: false,
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        check_name(&self.name)?;
        if self.retention.as_millis() == 0 {
            let problem = "a retention of zero would remember no id: give it a length";
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        Ok(())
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

/// Fails unless a consumer can have this name.
pub fn check_name(name: &str) -> Result<(), Error> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    let problem = format!(
        "a consumer's name must be 1 to {MAX_NAME_BYTES} bytes, without control characters"
    );
    Err(Error::new(ErrorKind::Invalid, problem))
}
