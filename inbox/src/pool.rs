//! The supported pools behind one type, so that the inbox's logic is written and compiled once.

use std::time::Duration;

use oncebox_driver::{Connection, DatabaseError, Param, Row};

use crate::{
    Error, ErrorKind, Isolation,
    transaction::{Tx, within},
};

/// A pool that an inbox can draw on: `deadpool_postgres::Pool`, or `sqlx::PgPool` with the
/// feature `sqlx`.
#[diagnostic::on_unimplemented(
    note = "pass a `deadpool_postgres::Pool`, or a `sqlx::PgPool` with the feature `sqlx`"
)]
pub trait Pool: sealed::Sealed {}

mod sealed {
    pub trait Sealed: Clone {
        fn erased(&self) -> super::AnyPool;
    }
}

impl Pool for deadpool_postgres::Pool {}
impl sealed::Sealed for deadpool_postgres::Pool {
    fn erased(&self) -> AnyPool {
        AnyPool::Deadpool(self.clone())
    }
}

#[cfg(feature = "sqlx")]
impl Pool for sqlx::PgPool {}
#[cfg(feature = "sqlx")]
impl sealed::Sealed for sqlx::PgPool {
    fn erased(&self) -> AnyPool {
        AnyPool::Sqlx(self.clone())
    }
}

#[derive(Clone)]
pub enum AnyPool {
    Deadpool(deadpool_postgres::Pool),
    #[cfg(feature = "sqlx")]
    Sqlx(sqlx::PgPool),
}

impl AnyPool {
    #[cfg(feature = "kafka")]
    pub(crate) fn max_size(&self) -> usize {
        match self {
            Self::Deadpool(pool) => pool.status().max_size,
            #[cfg(feature = "sqlx")]
            Self::Sqlx(pool) => pool.options().get_max_connections() as usize,
        }
    }

    /// Runs `work` in a transaction, and commits if it succeeds. `patience` bounds each wait for
    /// Postgres before and after `work`.
    pub(crate) async fn transaction<T>(
        &self,
        isolation: Option<Isolation>,
        patience: Option<Duration>,
        work: impl AsyncFnOnce(&mut Tx<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut lease = within(patience, self.lease()).await?;
        let mut tx = within(patience, lease.begin(isolation)).await?;
        let result = work(&mut tx).await;
        let (result, reusable) = tx.end(result, patience).await;
        lease.reusable = reusable;
        result
    }

    /// Runs one statement that commits by itself.
    pub(crate) async fn statement(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, Trouble> {
        let mut lease = self.lease().await.map_err(Trouble::Pool)?;
        let rows = match lease.connection() {
            Leased::Deadpool(client) => Connection::Tokio(client).query(sql, params).await?,
            // sqlx parses and binds in two round trips, which only a transaction keeps on one
            // server connection behind a pooler.
            #[cfg(feature = "sqlx")]
            Leased::Sqlx(connection) => {
                let begin = "begin isolation level read committed; \
                             set local idle_in_transaction_session_timeout = '10s'";
                let begun = sqlx::Connection::begin_with(&mut **connection, begin).await;
                let mut tx = begun.map_err(DatabaseError::from)?;
                let rows = Connection::Sqlx(&mut tx).query(sql, params).await?;
                tx.commit().await.map_err(DatabaseError::from)?;
                rows
            }
        };
        lease.reusable = true;
        Ok(rows)
    }

    async fn lease(&self) -> Result<Lease, Error> {
        let connection = match self {
            Self::Deadpool(pool) => {
                Leased::Deadpool(pool.get().await.map_err(|error| match error {
                    deadpool_postgres::PoolError::Backend(error) => {
                        DatabaseError::from(error).into()
                    }
                    error => Error::wrapping(ErrorKind::Unavailable, error),
                })?)
            }
            #[cfg(feature = "sqlx")]
            Self::Sqlx(pool) => Leased::Sqlx(pool.acquire().await.map_err(DatabaseError::from)?),
        };
        Ok(Lease {
            connection: Some(connection),
            reusable: false,
        })
    }
}

/// Why [`AnyPool::statement`] failed.
pub(crate) enum Trouble {
    Pool(Error),
    Statement(DatabaseError),
}

impl From<DatabaseError> for Trouble {
    fn from(error: DatabaseError) -> Self {
        Self::Statement(error)
    }
}

/// A pooled connection. Unless it is known to be idle, it is closed instead of returned: after a
/// dropped future or a panic, the next borrower would wait behind an abandoned query.
struct Lease {
    connection: Option<Leased>,
    reusable: bool,
}

#[cfg_attr(
    feature = "sqlx",
    allow(
        clippy::large_enum_variant,
        reason = "a box would cost each transaction"
    )
)]
enum Leased {
    Deadpool(deadpool_postgres::Object),
    #[cfg(feature = "sqlx")]
    Sqlx(sqlx::pool::PoolConnection<sqlx::Postgres>),
}

impl Lease {
    fn connection(&mut self) -> &mut Leased {
        self.connection
            .as_mut()
            .expect("only `drop` takes the connection")
    }

    async fn begin(&mut self, isolation: Option<Isolation>) -> Result<Tx<'_>, Error> {
        Ok(match self.connection() {
            Leased::Deadpool(client) => Tx::on_deadpool(client, isolation).await?,
            #[cfg(feature = "sqlx")]
            Leased::Sqlx(connection) => Tx::on_sqlx(connection, isolation).await?,
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        match self.connection.take().filter(|_| !self.reusable) {
            Some(Leased::Deadpool(client)) => drop(deadpool_postgres::Object::take(client)),
            #[cfg(feature = "sqlx")]
            Some(Leased::Sqlx(connection)) => drop(connection.detach()),
            None => {}
        }
    }
}
