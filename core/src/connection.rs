//! Runs one statement on either driver, so that SQL is written once.
//!
//! tokio-postgres gets unnamed, typed statements: one round trip, and safe behind PgBouncer in
//! transaction mode. Statements are prepared only where the caller's own connection caches them.

use deadpool_postgres::StatementCache;
use tokio_postgres::{
    Client, Statement,
    types::{FromSqlOwned, ToSql, Type},
};
use uuid::Uuid;

use crate::{DatabaseError, Standalone};

/// A borrowed connection of any supported driver.
pub enum Connection<'a> {
    Tokio(&'a Client),
    Prepared(&'a Client, &'a StatementCache),
    /// The only one that is not inside a transaction.
    Standalone(Standalone<'a>),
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

    /// Runs `sql` and returns how many rows it changed.
    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64, DatabaseError> {
        match self {
            Self::Tokio(client) => Ok(client.execute_typed(sql, &typed(params)).await?),
            Self::Standalone(client) => Ok(client.execute(sql, &typed(params)).await?),
            Self::Prepared(client, cache) => {
                let (statement, values) = prepared(client, cache, sql, params).await?;
                Ok(client.execute(&statement, &values).await?)
            }
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => {
                let done = bound(sql, params).execute(&mut **connection).await?;
                Ok(done.rows_affected())
            }
        }
    }

    /// Runs `sql` and returns its rows.
    pub async fn query(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, DatabaseError> {
        match self {
            Self::Tokio(client) => {
                let rows = client.query_typed(sql, &typed(params)).await?;
                Ok(rows.into_iter().map(Row::Tokio).collect())
            }
            Self::Standalone(client) => {
                let rows = client.query(sql, &typed(params)).await?;
                Ok(rows.into_iter().map(Row::Tokio).collect())
            }
            Self::Prepared(client, cache) => {
                let (statement, values) = prepared(client, cache, sql, params).await?;
                let rows = client.query(&statement, &values).await?;
                Ok(rows.into_iter().map(Row::Tokio).collect())
            }
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => {
                let rows = bound(sql, params).fetch_all(&mut **connection).await?;
                Ok(rows.into_iter().map(Row::Sqlx).collect())
            }
        }
    }
}

async fn prepared<'a>(
    client: &Client,
    cache: &StatementCache,
    sql: &str,
    params: &'a [Param<'_>],
) -> Result<(Statement, Vec<&'a (dyn ToSql + Sync)>), tokio_postgres::Error> {
    let (values, types): (Vec<_>, Vec<_>) = typed(params).into_iter().unzip();
    Ok((cache.prepare_typed(client, sql, &types).await?, values))
}

macro_rules! params {
    ($($variant:ident($rust:ty) = $postgres:ident,)*) => {
        /// A statement's parameter, with its Postgres type.
        #[derive(Clone, Copy)]
        pub enum Param<'a> {
            $($variant($rust),)*
        }

        fn typed<'a>(params: &'a [Param<'_>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
            let pair = |param: &'a Param<'_>| match param {
                $(Param::$variant(value) => (value as &(dyn ToSql + Sync), Type::$postgres),)*
            };
            params.iter().map(pair).collect()
        }

        #[cfg(feature = "sqlx")]
        fn bound<'a>(
            sql: &str,
            params: &[Param<'a>],
        ) -> sqlx::query::Query<'a, sqlx::Postgres, sqlx::postgres::PgArguments> {
            // The only text pasted into our statements is a validated schema name.
            let query = sqlx::query(sqlx::AssertSqlSafe(sql));
            params.iter().fold(query, |query, param| match *param {
                $(Param::$variant(value) => query.bind(value),)*
            })
        }
    };
}

params! {
    Bool(bool) = BOOL,
    Int(Option<i32>) = INT4,
    BigInt(Option<i64>) = INT8,
    Text(Option<&'a str>) = TEXT,
    Bytes(Option<&'a [u8]>) = BYTEA,
    Uuid(Uuid) = UUID,
    Ints(&'a [Option<i32>]) = INT4_ARRAY,
    BigInts(&'a [Option<i64>]) = INT8_ARRAY,
    Texts(&'a [&'a str]) = TEXT_ARRAY,
    ByteStrings(&'a [Option<&'a [u8]>]) = BYTEA_ARRAY,
    Uuids(&'a [Uuid]) = UUID_ARRAY,
}

/// A row from either driver.
pub enum Row {
    Tokio(tokio_postgres::Row),
    #[cfg(feature = "sqlx")]
    Sqlx(sqlx::postgres::PgRow),
}

impl Row {
    /// Reads the column at `index`.
    pub fn get<T: Column>(&self, index: usize) -> Result<T, DatabaseError> {
        match self {
            Self::Tokio(row) => Ok(row.try_get(index)?),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(row) => Ok(sqlx::Row::try_get(row, index)?),
        }
    }
}

/// A type that every enabled driver can read.
pub trait Column: FromSqlOwned + SqlxColumn {}
impl<T: FromSqlOwned + SqlxColumn> Column for T {}

#[cfg(feature = "sqlx")]
pub trait SqlxColumn:
    for<'r> sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>
{
}
#[cfg(feature = "sqlx")]
impl<T: for<'r> sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>> SqlxColumn for T {}

#[cfg(not(feature = "sqlx"))]
pub trait SqlxColumn {}
#[cfg(not(feature = "sqlx"))]
impl<T> SqlxColumn for T {}
