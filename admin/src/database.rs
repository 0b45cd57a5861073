//! One connection to Postgres, on which each statement has a deadline.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use oncebox_connect::postgres::{Session, Target};
use oncebox_core::{Params, Row, Schema};
use oncebox_inbox::store::{Author, Runner};
use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};

pub(crate) struct Database {
    session: Session,
    pub(crate) schema: Schema,
    /// Under whom its actions are recorded.
    pub(crate) author: Author,
    /// What the last status found, so that the next passes over no dead row again.
    pub(crate) fronts: Mutex<Option<String>>,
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
            author: Author::default(),
            fronts: Mutex::default(),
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
}

impl Runner for Database {
    type Error = Error;

    async fn rows(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let mut connection = self.session.connection();
        let rows = in_time(self.deadline, connection.query(&self.schema, sql, params)).await;
        self.failed.store(!matches!(rows, Ok(Ok(_))), Relaxed);
        Ok(rows??)
    }

    fn author(&self) -> Author {
        self.author.clone()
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
