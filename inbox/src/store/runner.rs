//! Whatever runs the store's statements: an inbox's pool, or a connection of admin or the test kit.

use oncebox_core::{DatabaseError, Params, Row};
use tokio_postgres::types::FromSqlOwned;

use crate::error::Error;

/// Who acts and why, as the history records it.
#[derive(Clone, Debug, Default)]
pub struct Author {
    pub actor: Option<String>,
    pub reason: Option<String>,
}

/// Runs each statement in a transaction of its own, with `{schema}` filled in.
pub trait Runner: Sync {
    type Error: From<DatabaseError> + From<Error> + Send;

    fn rows(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> impl Future<Output = Result<Vec<Row>, Self::Error>> + Send;

    fn author(&self) -> Author {
        Author::default()
    }

    /// For a statement that always returns one row.
    fn row(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> impl Future<Output = Result<Row, Self::Error>> + Send {
        async move {
            let none = || Error::unavailable("Postgres returned no row").into();
            self.rows(sql, params).await?.pop().ok_or_else(none)
        }
    }

    /// The first column of that one row.
    fn value<T: FromSqlOwned>(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> impl Future<Output = Result<T, Self::Error>> + Send {
        async move { Ok(self.row(sql, params).await?.get(0)?) }
    }

    /// The first column of each row.
    fn values<T: FromSqlOwned>(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> impl Future<Output = Result<Vec<T>, Self::Error>> + Send {
        async move {
            let rows = self.rows(sql, params).await?;
            rows.iter().map(|row| Ok(row.get(0)?)).collect()
        }
    }
}
