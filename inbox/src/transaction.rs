//! Beginning and ending a transaction on any driver.

use std::{pin::pin, time::Duration};

use futures_util::{TryStreamExt, future};
use oncebox_core::{Connection, DatabaseError, Limits};
use tokio_postgres::{IsolationLevel, SimpleQueryStream};

use crate::error::{Error, ErrorKind};

/// Postgres answers the COMMIT of a failed transaction with a silent rollback. This statement
/// fails there, and also outside a transaction, and it needs no plan.
const PROOF_OF_LIFE: &str = "savepoint oncebox";

/// The isolation level of a handler's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// `READ COMMITTED`
    ReadCommitted,
    /// `REPEATABLE READ`
    RepeatableRead,
    /// `SERIALIZABLE`
    Serializable,
}

impl Isolation {
    fn level(self) -> IsolationLevel {
        match self {
            Self::ReadCommitted => IsolationLevel::ReadCommitted,
            Self::RepeatableRead => IsolationLevel::RepeatableRead,
            Self::Serializable => IsolationLevel::Serializable,
        }
    }
}

/// How a transaction has left its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Idle,
    /// Its backend may still be at work.
    Busy,
    /// It may be busy too, and a new connection could fare better.
    Unfit,
}

/// The answer to statements that share a round trip with the next one, such as a transaction's limits.
#[derive(Default)]
pub(crate) struct Pending(Option<SimpleQueryStream>);

impl Pending {
    /// If they failed, so does `work`, but only their error names the cause.
    pub(crate) async fn alongside<T>(
        self,
        work: impl Future<Output = T>,
    ) -> Result<T, DatabaseError> {
        let Some(answer) = self.0 else {
            return Ok(work.await);
        };
        let mut answer = pin!(future::maybe_done(answer.try_for_each(|_| future::ok(()))));
        let mut work = pin!(work);
        let result = future::poll_fn(|context| {
            let result = work.as_mut().poll(context);
            // After `work`, whose own answer comes later on the wire.
            let _ = answer.as_mut().poll(context);
            result
        })
        .await;
        match answer.take_output() {
            Some(Err(error)) => Err(error.into()),
            _ => Ok(result),
        }
    }
}

pub(crate) enum Tx<'c> {
    Tokio(tokio_postgres::Transaction<'c>),
    Deadpool(deadpool_postgres::Transaction<'c>),
    #[cfg(feature = "sqlx")]
    Sqlx(sqlx::Transaction<'c, sqlx::Postgres>),
}

impl<'c> Tx<'c> {
    pub(crate) async fn on_tokio(
        client: &'c mut tokio_postgres::Client,
        isolation: Option<Isolation>,
    ) -> Result<Self, DatabaseError> {
        let mut builder = client.build_transaction();
        if let Some(isolation) = isolation {
            builder = builder.isolation_level(isolation.level());
        }
        Ok(Self::Tokio(builder.start().await?))
    }

    pub(crate) async fn on_deadpool(
        client: &'c mut deadpool_postgres::Object,
        isolation: Option<Isolation>,
        limits: Option<Limits>,
    ) -> Result<(Self, Pending), DatabaseError> {
        let mut builder = client.build_transaction();
        if let Some(isolation) = isolation {
            builder = builder.isolation_level(isolation.level());
        }
        let mut tx = Self::Deadpool(builder.start().await?);
        let pending = match limits {
            Some(limits) => tx.send(&limits.apply()).await?,
            None => Pending::default(),
        };
        Ok((tx, pending))
    }

    #[cfg(feature = "sqlx")]
    pub(crate) async fn on_sqlx(
        connection: &'c mut sqlx::PgConnection,
        isolation: Option<Isolation>,
        limits: Option<Limits>,
    ) -> Result<(Self, Pending), DatabaseError> {
        let begin = match isolation {
            None => "begin",
            Some(Isolation::ReadCommitted) => "begin isolation level read committed",
            Some(Isolation::RepeatableRead) => "begin isolation level repeatable read",
            Some(Isolation::Serializable) => "begin isolation level serializable",
        };
        let limits = limits.map(|limits| format!("; {}", limits.apply()));
        let begin = sqlx::AssertSqlSafe(format!("{begin}{}", limits.unwrap_or_default()));
        let tx = sqlx::Connection::begin_with(connection, begin).await?;
        Ok((Self::Sqlx(tx), Pending(None)))
    }

    /// Sends statements, and waits for their answer only if the driver must.
    pub(crate) async fn send(&mut self, script: &str) -> Result<Pending, DatabaseError> {
        let client = match self {
            Self::Tokio(tx) => tx.client(),
            Self::Deadpool(tx) => tx.client(),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(tx) => {
                sqlx::Executor::execute(&mut **tx, sqlx::AssertSqlSafe(script)).await?;
                return Ok(Pending(None));
            }
        };
        Ok(Pending(Some(client.simple_query_raw(script).await?)))
    }

    pub(crate) fn connection(&mut self) -> Connection<'_> {
        match self {
            Self::Tokio(tx) => Connection::Tokio(tx.client()),
            Self::Deadpool(tx) => Connection::Tokio(tx.client()),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(tx) => Connection::Sqlx(tx),
        }
    }

    /// For a claim, whose one plan suits any data and is therefore worth caching.
    pub(crate) fn claiming_connection(&mut self) -> Connection<'_> {
        match self {
            Self::Deadpool(tx) => Connection::of_deadpool(tx),
            tx => tx.connection(),
        }
    }

    pub(crate) fn tokio(&self) -> &tokio_postgres::Transaction<'c> {
        let Self::Tokio(tx) = self else {
            unreachable!("begun on a tokio-postgres client")
        };
        tx
    }

    pub(crate) fn deadpool(&self) -> &deadpool_postgres::Transaction<'c> {
        let Self::Deadpool(tx) = self else {
            unreachable!("the inbox's type names its pool")
        };
        tx
    }

    #[cfg(feature = "sqlx")]
    pub(crate) fn sqlx(&mut self) -> &mut sqlx::Transaction<'c, sqlx::Postgres> {
        let Self::Sqlx(tx) = self else {
            unreachable!("the inbox's type names its pool")
        };
        tx
    }

    /// Commits after `Ok` and rolls back after `Err`.
    pub(crate) async fn end<T>(
        self,
        result: Result<T, Error>,
        timeout: Option<Duration>,
    ) -> (Result<T, Error>, Condition) {
        match result {
            Ok(value) => {
                let commit = async { self.commit().await.map_err(Error::from_commit) };
                let committed = within(timeout, commit).await;
                let condition = match &committed {
                    Err(error) if error.is_read_only() => Condition::Unfit,
                    Err(error) if error.kind() == ErrorKind::Unavailable => Condition::Busy,
                    _ => Condition::Idle,
                };
                (committed.map(|()| value), condition)
            }
            // The rollback doubles as a probe, which finds an outage however the handler wrapped it.
            Err(error) => match within(timeout, async { Ok(self.rollback().await?) }).await {
                // A server that has turned read-only still answers, but a new connection may
                // reach its successor.
                Ok(()) if error.is_read_only() => (Err(error), Condition::Unfit),
                Ok(()) => (Err(error), Condition::Idle),
                Err(_) => (Err(error.on_lost_connection()), Condition::Busy),
            },
        }
    }

    async fn commit(self) -> Result<(), DatabaseError> {
        match self {
            Self::Tokio(tx) => {
                let proof = tx.client().simple_query_raw(PROOF_OF_LIFE).await?;
                pipelined(proof, tx.commit()).await
            }
            Self::Deadpool(tx) => {
                let proof = tx.client().simple_query_raw(PROOF_OF_LIFE).await?;
                pipelined(proof, tx.commit()).await
            }
            #[cfg(feature = "sqlx")]
            Self::Sqlx(mut tx) => {
                sqlx::Executor::execute(&mut *tx, PROOF_OF_LIFE).await?;
                Ok(tx.commit().await?)
            }
        }
    }

    async fn rollback(self) -> Result<(), DatabaseError> {
        match self {
            Self::Tokio(tx) => Ok(tx.rollback().await?),
            Self::Deadpool(tx) => Ok(tx.rollback().await?),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(mut tx) => {
                // The answer to a query that a timed-out handler abandoned comes first, and may be an error.
                let _ = sqlx::Connection::ping(&mut *tx).await;
                Ok(tx.rollback().await?)
            }
        }
    }
}

/// Awaits a proof that is already sent and the commit behind it, in one round trip.
async fn pipelined(
    proof: SimpleQueryStream,
    commit: impl Future<Output = Result<(), tokio_postgres::Error>>,
) -> Result<(), DatabaseError> {
    let (committed, alive) = future::join(commit, proof.try_for_each(|_| future::ok(()))).await;
    Ok(alive.and(committed)?)
}

/// Bounds a wait for Postgres, which a dead network would otherwise never end.
pub(crate) async fn within<T>(
    timeout: Option<Duration>,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let Some(timeout) = timeout else {
        return work.await;
    };
    tokio::time::timeout(timeout, work)
        .await
        .unwrap_or_else(|_| {
            let message =
                format!("no pooled connection or no answer from Postgres within {timeout:?}");
            Err(Error::unavailable(message))
        })
}
