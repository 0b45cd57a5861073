//! The supported pools behind one type, so that the inbox's logic is written and compiled once.

mod abandoned;
mod driver;
mod probe;

use std::{sync::Arc, time::Duration};

use oncebox_core::{DatabaseError, Limits, Params, Row, Schema, Tag};
use tokio::runtime::Handle;

use self::{
    abandoned::Abandoned,
    driver::{DriverPool, Pooled},
    probe::Probe,
};
use crate::{
    error::Error,
    transaction::{Condition, Isolation, Tx, within},
};

/// Between the requests of one statement, only a frozen process is silent for this long.
const STATEMENT_IDLE: Duration = Duration::from_secs(10);

/// A pool that an inbox can draw on: `deadpool_postgres::Pool`, or `sqlx::PgPool` with the
/// feature `sqlx`.
#[diagnostic::on_unimplemented(
    note = "pass a `deadpool_postgres::Pool`, or a `sqlx::PgPool` with the feature `sqlx`"
)]
pub trait Pool: sealed::Sealed {}

mod sealed {
    pub trait Sealed: Clone {
        fn erased(&self) -> super::DriverPool;
    }
}

impl Pool for deadpool_postgres::Pool {}
impl sealed::Sealed for deadpool_postgres::Pool {
    fn erased(&self) -> DriverPool {
        DriverPool::Deadpool(self.clone())
    }
}

#[cfg(feature = "sqlx")]
impl Pool for sqlx::PgPool {}
#[cfg(feature = "sqlx")]
impl sealed::Sealed for sqlx::PgPool {
    fn erased(&self) -> DriverPool {
        DriverPool::Sqlx(self.clone())
    }
}

/// A pool of either driver. The server sees no more backends than its size, and now and then one
/// that asks about the others.
#[derive(Clone)]
pub(crate) struct AnyPool(Arc<Probe>);

impl AnyPool {
    pub(crate) fn new(pool: &impl Pool) -> Self {
        Self(Arc::new(Probe::new(pool.erased())))
    }

    pub(crate) fn max_size(&self) -> usize {
        self.0.pool.max_size()
    }

    /// Runs the inbox's own `work` at read committed, and commits if it succeeds. `timeout` bounds
    /// each wait for Postgres before and after `work`, and each statement on the server.
    pub(crate) async fn transaction<T>(
        &self,
        timeout: Duration,
        work: impl AsyncFnOnce(&mut Tx<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let work = async move |tx: &mut Tx<'_>, _| work(tx).await;
        let isolation = Some(Isolation::ReadCommitted);
        self.transaction_with(isolation, Some(timeout), Limiter::Begin, work)
            .await
    }

    /// The same at any level, as a handler needs it. `work` is given the limits that are still to be applied.
    pub(crate) async fn transaction_with<T>(
        &self,
        isolation: Option<Isolation>,
        timeout: Option<Duration>,
        limiter: Limiter,
        work: impl AsyncFnOnce(&mut Tx<'_>, Limits) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut checkout = within(timeout, self.check_out()).await?;
        let limits = timeout
            .map(Limits::within)
            .unwrap_or_default()
            .tag(checkout.tag);
        let (first, left) = match limiter {
            Limiter::Begin => (Some(limits), Limits::default()),
            Limiter::Claim => (None, limits),
        };
        let begin = async { Ok(checkout.connection().begin(isolation, first).await?) };
        let (mut tx, pending) = within(timeout, begin).await?;
        let result = pending.alongside(work(&mut tx, left)).await;
        let result = result.unwrap_or_else(|error| Err(error.into()));
        let (result, condition) = tx.end(result, timeout).await;
        checkout.condition = condition;
        result
    }

    /// Runs one statement at read committed, and commits it.
    pub(crate) async fn statement(
        &self,
        timeout: Duration,
        schema: &Schema,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, Error> {
        let mut checkout = self.check_out().await?;
        let limits = Limits::within(timeout)
            .idle(STATEMENT_IDLE)
            .tag(checkout.tag);
        let rows = checkout
            .connection()
            .statement(limits, schema, sql, params)
            .await;
        checkout.condition = match rows.as_ref().map_err(DatabaseError::class) {
            Ok(_) => Condition::Idle,
            Err(Some(class)) if class.is_timeout() => Condition::Busy,
            Err(_) => Condition::Unfit,
        };
        Ok(rows?)
    }

    async fn check_out(&self) -> Result<Checkout, Error> {
        Ok(Checkout {
            connection: Some(self.0.pool.get().await?),
            probe: self.0.clone(),
            tag: Tag::unique(),
            condition: Condition::Busy,
        })
    }
}

/// What puts the limits on a transaction.
#[derive(Clone, Copy)]
pub(crate) enum Limiter {
    /// A request of their own, behind BEGIN.
    Begin,
    /// A consumer's claim, or its lock on a set-aside message. For single messages, the request that
    /// this saves is a fifth of the cost.
    Claim,
}

/// A pooled connection that keeps its place in the pool for as long as its backend is busy.
struct Checkout {
    connection: Option<Pooled>,
    probe: Arc<Probe>,
    /// The transaction on this connection must carry it.
    tag: Tag,
    /// It stays `Busy` through a dropped future or a panic.
    condition: Condition,
}

impl Checkout {
    fn connection(&mut self) -> &mut Pooled {
        self.connection
            .as_mut()
            .expect("only `drop` takes the connection")
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let connection = self.connection.take();
        if self.condition == Condition::Idle {
            return;
        }
        let abandoned = Abandoned {
            connection,
            probe: self.probe.clone(),
            tag: self.tag,
            reusable: self.condition == Condition::Busy,
        };
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(abandoned.wait_until_free());
        }
    }
}
