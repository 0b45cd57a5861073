//! The relay's statements, and the connections that run them under a deadline.

mod batch;
mod lease;
mod ledger;
mod upkeep;

use std::sync::Arc;

use oncebox_driver::{Connection, DatabaseError};
use tokio_postgres::{
    Client, Row,
    types::{ToSql, Type},
};

pub(crate) use batch::{Batch, Event};
pub(crate) use lease::{Identity, Lease};
pub(crate) use ledger::{Bookmark, Claim, ClaimRequest, Ledger};
pub(crate) use upkeep::upkeep;

use crate::{Error, ErrorKind, builder::Config, postgres::Session};

type Params<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// One connection. Drop it after any error: it may still be busy with an abandoned statement.
pub(crate) struct Store {
    session: Session,
    config: Arc<Config>,
}

impl Store {
    pub(crate) async fn connect(config: &Arc<Config>) -> Result<Self, Error> {
        Ok(Self {
            session: config.database.connect().await?,
            config: config.clone(),
        })
    }

    pub(crate) async fn check_schema(&self) -> Result<(), Error> {
        self.run(async |client| {
            self.config
                .schema
                .check_version(Connection::Tokio(client))
                .await
        })
        .await
    }

    async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, Error> {
        let sql = self.config.schema.render(sql);
        self.run(async |client| {
            client
                .query_typed(&sql, params)
                .await
                .map_err(|error| self.advise(error))
        })
        .await
    }

    async fn query_one(&self, sql: &str, params: Params<'_>) -> Result<Row, Error> {
        self.query(sql, params)
            .await?
            .pop()
            .ok_or_else(|| self.error("a statement returned no row"))
    }

    fn error(&self, what: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::Postgres,
            format!("Postgres at {}: {what}", self.config.database),
        )
    }

    fn advise(&self, error: tokio_postgres::Error) -> DatabaseError {
        DatabaseError::from(error).in_schema(&self.config.schema)
    }

    async fn run<T>(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<T, DatabaseError>,
    ) -> Result<T, Error> {
        let timeout = self.config.timeout;
        match tokio::time::timeout(timeout, work(&self.session)).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) if error.is_wrong_schema() => {
                Err(Error::new(ErrorKind::Schema, error.to_string()))
            }
            Ok(Err(error)) => Err(self.error(error)),
            Err(_) => Err(self.error(format_args!("it did not answer within {timeout:?}"))),
        }
    }
}

/// Reads a column without the panic of `Row::get`.
fn column<'a, T: tokio_postgres::types::FromSql<'a>>(
    row: &'a Row,
    index: usize,
) -> Result<T, Error> {
    row.try_get(index)
        .map_err(|error| Error::new(ErrorKind::Postgres, DatabaseError::from(error).to_string()))
}
