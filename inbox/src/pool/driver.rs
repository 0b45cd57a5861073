//! What differs between the pools of the two drivers.

use std::time::Duration;

use deadpool::managed::Manager;
use oncebox_core::{
    BusyBackend, Connection, DatabaseError, Limits, Params, Row, Schema, Standalone,
};

use crate::{
    error::{Error, ErrorKind},
    transaction::{Isolation, Pending, Tx},
};

#[derive(Clone)]
pub enum DriverPool {
    Deadpool(deadpool_postgres::Pool),
    #[cfg(feature = "sqlx")]
    Sqlx(sqlx::PgPool),
}

#[cfg_attr(
    feature = "sqlx",
    allow(
        clippy::large_enum_variant,
        reason = "a box would cost each transaction"
    )
)]
pub(super) enum Pooled {
    Deadpool(deadpool_postgres::Object),
    #[cfg(feature = "sqlx")]
    Sqlx(sqlx::pool::PoolConnection<sqlx::Postgres>),
}

impl DriverPool {
    pub(super) fn max_size(&self) -> usize {
        match self {
            Self::Deadpool(pool) => pool.status().max_size,
            #[cfg(feature = "sqlx")]
            Self::Sqlx(pool) => pool.options().get_max_connections() as usize,
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        match self {
            Self::Deadpool(pool) => pool.is_closed(),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(pool) => pool.is_closed(),
        }
    }

    pub(super) async fn get(&self) -> Result<Pooled, Error> {
        match self {
            Self::Deadpool(pool) => match pool.get().await {
                Ok(client) => Ok(Pooled::Deadpool(client)),
                Err(deadpool_postgres::PoolError::Backend(error)) => {
                    Err(DatabaseError::from(error).into())
                }
                Err(error) => Err(Error::wrapping(ErrorKind::Unavailable, error)),
            },
            #[cfg(feature = "sqlx")]
            Self::Sqlx(pool) => Ok(Pooled::Sqlx(
                pool.acquire().await.map_err(DatabaseError::from)?,
            )),
        }
    }

    /// Asks on a new connection outside the pool, since all of the pool's may be taken or lost.
    pub(super) async fn busy_backends(
        &self,
        deadline: Duration,
    ) -> Result<Vec<BusyBackend>, DatabaseError> {
        let begin = BusyBackend::begin(deadline);
        match self {
            Self::Deadpool(pool) => {
                let client = pool.manager().create().await?;
                BusyBackend::all(standalone(&client, &begin)).await
            }
            #[cfg(feature = "sqlx")]
            Self::Sqlx(pool) => {
                use sqlx::{ConnectOptions, Connection as _};
                let mut connection = pool.connect_options().connect().await?;
                let mut tx = connection.begin_with(sqlx::AssertSqlSafe(begin)).await?;
                let backends = BusyBackend::all(Connection::Sqlx(&mut tx)).await?;
                tx.commit().await?;
                let _ = connection.close().await;
                Ok(backends)
            }
        }
    }
}

impl Pooled {
    pub(super) async fn begin(
        &mut self,
        isolation: Option<Isolation>,
        limits: Option<Limits>,
    ) -> Result<(Tx<'_>, Pending), DatabaseError> {
        match self {
            Self::Deadpool(client) => Tx::on_deadpool(client, isolation, limits).await,
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => Tx::on_sqlx(connection, isolation, limits).await,
        }
    }

    /// Runs one statement in a transaction of its own.
    pub(super) async fn statement(
        &mut self,
        limits: Limits,
        schema: &Schema,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, DatabaseError> {
        let begin = limits.begin();
        match self {
            Self::Deadpool(client) => standalone(client, &begin).query(schema, sql, params).await,
            // sqlx cannot send a request before the last one is answered.
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => {
                let begin = sqlx::AssertSqlSafe(begin);
                let mut tx = sqlx::Connection::begin_with(&mut **connection, begin).await?;
                let rows = Connection::Sqlx(&mut tx).query(schema, sql, params).await?;
                tx.commit().await?;
                Ok(rows)
            }
        }
    }

    /// Waits until all that was sent is answered, a dropped transaction's rollback included.
    /// Returns false if the connection closes first.
    pub(super) async fn drain(&mut self) -> bool {
        match self {
            Self::Deadpool(client) => client.check_connection().await.is_ok(),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => loop {
                match sqlx::Connection::ping(&mut **connection).await {
                    // The answer to an abandoned statement.
                    Err(sqlx::Error::Database(_)) => {}
                    answer => break answer.is_ok(),
                }
            },
        }
    }

    /// Lets the pool open another in its place.
    pub(super) fn close(self) {
        match self {
            Self::Deadpool(client) => drop(deadpool_postgres::Object::take(client)),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => drop(connection.detach()),
        }
    }
}

fn standalone<'a>(client: &'a tokio_postgres::Client, begin: &'a str) -> Connection<'a> {
    Connection::Standalone(Standalone {
        client,
        begin,
        cork: None,
    })
}
