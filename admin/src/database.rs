//! One connection to Postgres, on which each statement has a deadline.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use oncebox_connect::postgres::{Session, Target};
use oncebox_core::{Params, Row, Schema};

use crate::error::{Error, ErrorKind, Result};

pub(crate) struct Database {
    session: Session,
    pub(crate) schema: Schema,
    deadline: Duration,
    is_checked: bool,
    failed: AtomicBool,
}

impl Database {
    /// Does not check the schema's version.
    pub(crate) async fn connect(target: &Target, schema: &Schema) -> Result<Self> {
        Ok(Self {
            session: Session::connect(target).await?,
            schema: schema.clone(),
            deadline: Session::DEFAULT_DEADLINE,
            is_checked: false,
            failed: AtomicBool::new(false),
        })
    }

    pub(crate) fn set_deadline(&mut self, deadline: Duration) {
        self.deadline = deadline;
        self.session.set_deadline(deadline);
    }

    /// After a failure, a new connection may reach another server. A caller that merely stopped
    /// waiting is no reason for one: the old backend would go on waiting beside it.
    pub(crate) fn is_reusable(&self) -> bool {
        !self.failed.load(Relaxed) && !self.session.is_closed()
    }

    pub(crate) async fn check_schema(&self) -> Result<()> {
        let check = self.schema.check_version(self.session.connection());
        let outcome = in_time(self.deadline, check).await;
        self.failed.store(!matches!(outcome, Ok(Ok(_))), Relaxed);
        Ok(outcome??)
    }

    pub(crate) async fn check_schema_once(&mut self) -> Result<()> {
        if !self.is_checked {
            self.check_schema().await?;
            self.is_checked = true;
        }
        Ok(())
    }

    pub(crate) async fn migrate(mut self) -> Result<Vec<u32>> {
        let client = self.session.client_for_migrations();
        Ok(in_time(
            self.deadline,
            oncebox_migrations::migrate(client, &self.schema),
        )
        .await??)
    }

    /// Runs one statement in a transaction of its own, with `{schema}` filled in.
    pub(crate) async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let mut connection = self.session.connection();
        let rows = in_time(self.deadline, connection.query(&self.schema, sql, params)).await;
        self.failed.store(!matches!(rows, Ok(Ok(_))), Relaxed);
        Ok(rows??)
    }

    pub(crate) async fn query_one(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        let row = self.query(sql, params).await?.pop();
        row.ok_or_else(|| Error::new(ErrorKind::Postgres, "Postgres returned no row"))
    }

    /// The first column of each row, for a statement without parameters.
    pub(crate) async fn query_texts(&self, sql: &str) -> Result<Vec<String>> {
        let rows = self.query(sql, &[]).await?;
        rows.iter().map(|row| Ok(row.get(0)?)).collect()
    }
}

pub(crate) async fn in_time<T>(deadline: Duration, work: impl Future<Output = T>) -> Result<T> {
    let late = |_| {
        let deadline = humantime::format_duration(deadline);
        let message = format!("Postgres did not answer within {deadline}");
        Error::new(ErrorKind::Postgres, message)
    };
    tokio::time::timeout(deadline, work).await.map_err(late)
}
