//! Runs a statement on either driver. All of oncebox's SQL goes through here.
//!
//! tokio-postgres gets unnamed, typed statements: one round trip, and safe behind PgBouncer in
//! transaction mode. Statements are prepared only where the caller's own connection caches them.

use std::pin::pin;

use deadpool_postgres::StatementCache;
use futures_util::TryStreamExt;
use tokio_postgres::{
    Client, RowStream,
    types::{FromSql, ToSql},
};

use crate::{DatabaseError, Params, Schema, Standalone};

/// A borrowed connection of any supported driver.
pub enum Connection<'a> {
    /// In a transaction of tokio-postgres.
    Tokio(&'a Client),
    /// In a transaction of deadpool, whose connection keeps prepared statements.
    Prepared(&'a Client, &'a StatementCache),
    /// Outside any transaction, so that each statement gets one of its own.
    Standalone(Standalone<'a>),
    /// In a transaction of sqlx.
    #[cfg(feature = "sqlx")]
    Sqlx(&'a mut sqlx::PgConnection),
}

impl<'a> Connection<'a> {
    /// Prepares statements if the application has cached one here, which shows that no pooler minds.
    pub fn of_deadpool(tx: &'a deadpool_postgres::Transaction<'_>) -> Self {
        match tx.statement_cache.size() {
            0 => Self::Tokio(tx.client()),
            _ => Self::Prepared(tx.client(), &tx.statement_cache),
        }
    }

    /// Tells it from every other connection, for as long as a transaction borrows it.
    pub(crate) fn address(&self) -> usize {
        match self {
            Self::Tokio(client)
            | Self::Prepared(client, _)
            | Self::Standalone(Standalone { client, .. }) => std::ptr::from_ref(*client).addr(),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => std::ptr::from_ref(&**connection).addr(),
        }
    }

    /// Runs `sql` with `{schema}` filled in, and returns its rows.
    pub async fn query(
        &mut self,
        schema: &Schema,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, DatabaseError> {
        let mut rows = Vec::new();
        let keep = |row| {
            rows.push(row);
            Ok(())
        };
        self.for_each(schema, sql, params, keep).await?;
        Ok(rows)
    }

    /// As [`query`](Self::query), but it hands over each row as it arrives.
    pub async fn for_each(
        &mut self,
        schema: &Schema,
        sql: &str,
        params: Params<'_>,
        mut take: impl FnMut(Row) -> Result<(), DatabaseError> + Send,
    ) -> Result<(), DatabaseError> {
        let done = self.run(&schema.render(sql), params, &mut take).await;
        done.map_err(|error| error.in_schema(schema))
    }

    async fn run(
        &mut self,
        sql: &str,
        params: Params<'_>,
        take: Take<'_>,
    ) -> Result<(), DatabaseError> {
        let values: Vec<_> = params.iter().map(|p| *p as &(dyn ToSql + Sync)).collect();
        let types: Vec<_> = params.iter().map(|param| param.postgres_type()).collect();
        let unnamed = async |client: &Client, take| {
            let typed = std::iter::zip(values.iter().copied(), types.iter().cloned());
            read(client.query_typed_raw(sql, typed).await?, take).await
        };
        match self {
            Self::Tokio(client) => unnamed(client, take).await,
            Self::Standalone(alone) => alone.enclose(unnamed(alone.client, take)).await,
            Self::Prepared(client, cache) => {
                let statement = cache.prepare_typed(client, sql, &types).await?;
                read(client.query_raw(&statement, values).await?, take).await
            }
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => {
                let rows = crate::on_sqlx::query(connection, sql, params).await?;
                rows.into_iter().map(Row::Sqlx).try_for_each(take)
            }
        }
    }
}

type Take<'a> = &'a mut (dyn FnMut(Row) -> Result<(), DatabaseError> + Send);

async fn read(rows: RowStream, take: Take<'_>) -> Result<(), DatabaseError> {
    let mut rows = pin!(rows);
    while let Some(row) = rows.try_next().await? {
        take(Row::Tokio(row))?;
    }
    Ok(())
}

/// A row from either driver.
#[allow(missing_docs, reason = "each variant is named for its driver")]
pub enum Row {
    Tokio(tokio_postgres::Row),
    #[cfg(feature = "sqlx")]
    Sqlx(sqlx::postgres::PgRow),
}

impl Row {
    /// Reads the column at `index`.
    pub fn get<'a, T: FromSql<'a>>(&'a self, index: usize) -> Result<T, DatabaseError> {
        match self {
            Self::Tokio(row) => Ok(row.try_get(index)?),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(row) => Ok(crate::on_sqlx::column(row, index)?),
        }
    }

    /// Reads the column of this name.
    pub fn named<'a, T: FromSql<'a>>(&'a self, name: &str) -> Result<T, DatabaseError> {
        match self {
            Self::Tokio(row) => Ok(row.try_get(name)?),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(row) => Ok(crate::on_sqlx::column(row, name)?),
        }
    }
}
