//! A connection that runs the relay's statements under a deadline.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use oncebox_connect::postgres::Session;
use oncebox_core::{BusyBackend, DatabaseError, Limits, Params, Row, SqlClass};
use tokio::sync::Mutex;

use crate::{Error, ErrorKind, config::Config, error::Timeout};

/// A statement that has just lost its connection usually ends within these looks.
const LOOKS_FOR_EARLIER: u32 = 4;
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// Of these the relay must see and change every row.
const TABLES: &str = "'{schema}.outbox', '{schema}.outbox_held_event', '{schema}.outbox_held_topic', \
    '{schema}.outbox_timer', '{schema}.relay_lease', '{schema}.relay_batch'";

/// One connection. Each statement is a transaction at read committed, which the server ends before
/// the relay's timeout unless it is committing.
pub(crate) struct Store {
    session: Session,
    pub(crate) config: Arc<Config>,
    broken: AtomicBool,
    /// Whether a statement's result may be unread. Nothing that locks the lease is sent behind one:
    /// if this process froze, the server could not finish it, and would keep the lock.
    is_unread: Mutex<bool>,
}

impl Store {
    pub(crate) async fn connect(config: &Arc<Config>) -> Result<Self, Error> {
        let limits = Limits::within(config.timeout)
            // Before the statement's own limit, so that a lock is not taken for slowness.
            .lock_wait(config.timeout * 3 / 4)
            .idle(config.lease)
            .tag(config.tag);
        Ok(Self {
            session: Session::connect(&config.database)
                .await?
                .with_limits(limits),
            config: config.clone(),
            broken: AtomicBool::new(false),
            is_unread: Mutex::new(false),
        })
    }

    /// Whether it fell silent or failed in a way that a new connection might mend.
    pub(crate) fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    pub(crate) async fn check_schema(&self) -> Result<(), Error> {
        self.run(async |session| self.config.schema.check_version(session.connection()).await)
            .await
    }

    /// A backend that is still busy with a statement from one of this relay's earlier connections.
    pub(crate) async fn earlier_backend(&self) -> Result<Option<BusyBackend>, Error> {
        let mut looks = 0;
        loop {
            let busy = self.run(async |session| session.busy_backends(self.config.timeout).await);
            let ours = |backend: &BusyBackend| backend.tag == self.config.tag;
            let found = match busy.await {
                // A role's timeout that is too short for this look ends its waits for locks too.
                Err(error) if error.is_server_timeout() => None,
                busy => busy?.into_iter().find(ours),
            };
            looks += 1;
            if found.is_none() || looks == LOOKS_FOR_EARLIER {
                return Ok(found);
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    pub(super) async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, Error> {
        self.run(async |session| {
            session
                .connection()
                .query(&self.config.schema, sql, params)
                .await
        })
        .await
    }

    /// Under other limits than the connection's.
    pub(super) async fn query_within(
        &self,
        limits: Limits,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, Error> {
        let (schema, begin) = (&self.config.schema, limits.begin());
        self.run(async |session| {
            session
                .beginning_with(&begin)
                .query(schema, sql, params)
                .await
        })
        .await
    }

    pub(super) async fn query_one(&self, sql: &str, params: Params<'_>) -> Result<Row, Error> {
        self.query(sql, params)
            .await?
            .pop()
            .ok_or_else(|| self.error("a statement returned no row"))
    }

    /// As [`Self::query_one`], but it fails and is undone if row-level security can hide rows from us.
    pub(super) async fn query_whole(&self, sql: &str, params: Params<'_>) -> Result<Row, Error> {
        let kept = match self.config.keep_published {
            Some(_) => ", '{schema}.outbox_published'",
            None => "",
        };
        let sql =
            format!("select *, {{schema}}.require_all_rows({TABLES}{kept}) from ({sql}) result");
        self.query_one(&sql, params).await
    }

    pub(crate) fn error(&self, what: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::Postgres,
            format!("Postgres at {}: {what}", self.config.database),
        )
    }

    pub(super) async fn run<T>(
        &self,
        work: impl AsyncFnOnce(&Session) -> Result<T, DatabaseError>,
    ) -> Result<T, Error> {
        let timeout = self.config.timeout;
        let in_order = async {
            let mut is_unread = self.is_unread.lock().await;
            if std::mem::replace(&mut *is_unread, true) {
                self.session
                    .connection()
                    .query(&self.config.schema, "select", &[])
                    .await?;
            }
            let result = work(&self.session).await;
            *is_unread = false;
            result
        };
        let error = match tokio::time::timeout(timeout, Box::pin(in_order)).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => self.explain(&error),
            Err(_) => self
                .error(format_args!("it did not answer within {timeout:?}"))
                .after(Timeout::NoAnswer),
        };
        self.broken.fetch_or(!error.is_server_timeout(), Relaxed);
        Err(error)
    }

    fn explain(&self, error: &DatabaseError) -> Error {
        match error.class() {
            _ if error.is_wrong_schema() => Error::new(ErrorKind::Schema, error.to_string()),
            Some(SqlClass::Cancelled) => self.error(error).after(Timeout::Statement),
            Some(SqlClass::LockTimeout) => self
                .error(format_args!(
                    "{error}: another transaction holds a lock on oncebox's tables, perhaps while its \
                     commit waits for a synchronous standby. pg_stat_activity shows which"
                ))
                .after(Timeout::Lock),
            _ => self.error(error),
        }
    }
}
