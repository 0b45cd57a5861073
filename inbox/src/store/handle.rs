//! What the statements run on.

use std::{ops::Deref, sync::Arc, time::Duration};

use oncebox_core::{Connection, Params, Row, Witness, time::millis};

use super::{config::InboxConfig, runner::Runner};
use crate::{
    error::Error,
    pool::AnyPool,
    transaction::{Tx, within},
};

/// For statements that run no handler.
pub(crate) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);

/// One inbox's tables, through a pool of either driver.
#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) pool: AnyPool,
    pub(crate) config: InboxConfig,
    pub(crate) witness: Arc<Witness>,
}

impl Store {
    /// Runs a statement that commits by itself.
    pub(crate) async fn statement_within(
        &self,
        timeout: Duration,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, Error> {
        self.config.validate()?;
        let run = self
            .pool
            .statement(timeout, &self.config.schema, sql, params);
        within(Some(timeout), run).await
    }

    pub(super) fn consumer(&self) -> &str {
        &self.config.name
    }
}

impl Runner for Store {
    type Error = Error;

    async fn rows(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, Error> {
        self.statement_within(STATEMENT_TIMEOUT, sql, params).await
    }
}

/// The store as one session of a consumer uses it: tied to one run of Postgres, and to the time
/// that a handler may take.
pub(crate) struct SessionStore {
    store: Store,
    /// The run of Postgres on which the session's progress rests. Statements fail on any other.
    server: Option<i64>,
    handler_timeout: Duration,
}

impl SessionStore {
    pub(crate) fn new(store: Store, server: Option<i64>, handler_timeout: Duration) -> Self {
        Self {
            store,
            server,
            handler_timeout,
        }
    }

    /// How long to wait for Postgres around a handler. A claim may wait for a frozen consumer's
    /// transaction, and a rollback for an abandoned statement; the server ends both before this.
    pub(crate) fn timeout(&self) -> Duration {
        self.handler_timeout + Duration::from_secs(10)
    }

    /// For bookkeeping, in which no handler runs.
    pub(crate) async fn transaction<T>(
        &self,
        work: impl AsyncFnOnce(&mut Tx<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.pool.transaction(self.timeout(), work).await
    }

    pub(super) async fn query(
        &self,
        tx: &mut Tx<'_>,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, Error> {
        self.query_on(tx.connection(), sql, params).await
    }

    /// In `tx`, or else in a transaction of its own.
    pub(super) async fn query_in(
        &self,
        tx: Option<&mut Tx<'_>>,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, Error> {
        match tx {
            Some(tx) => self.query(tx, sql, params).await,
            None => self.rows(sql, params).await,
        }
    }

    pub(super) async fn query_on(
        &self,
        connection: Connection<'_>,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, Error> {
        let query = self.config.query(connection, sql, params);
        within(Some(self.timeout()), query).await
    }

    pub(super) fn server(&self) -> Option<i64> {
        self.server
    }

    pub(super) fn handler_timeout_ms(&self) -> Option<i32> {
        millis(self.handler_timeout).try_into().ok()
    }
}

impl Deref for SessionStore {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}
