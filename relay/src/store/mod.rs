//! The relay's statements, and the connections that run them under a deadline.

mod batch;
mod ledger;
mod upkeep;

use std::sync::Arc;

use oncebox_driver::{Connection, DatabaseError};
use tokio_postgres::{
    Client, Row,
    types::{ToSql, Type},
};

pub(crate) use batch::{Batch, Event};
pub(crate) use ledger::{Claim, ClaimRequest, Hint, Identity, Lease, Ledger};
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

    fn advise(&self, error: tokio_postgres::Error) -> DatabaseError {
        DatabaseError::from(error).in_schema(&self.config.schema)
    }

    async fn run<T>(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<T, DatabaseError>,
    ) -> Result<T, Error> {
        let Config {
            database, timeout, ..
        } = &*self.config;
        match tokio::time::timeout(*timeout, work(&self.session)).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) if error.is_wrong_schema() => {
                Err(Error::new(ErrorKind::Schema, error.to_string()))
            }
            Ok(Err(error)) => Err(Error::new(
                ErrorKind::Postgres,
                format!("Postgres at {database}: {error}"),
            )),
            Err(_) => Err(Error::new(
                ErrorKind::Postgres,
                format!("Postgres at {database} did not answer within {timeout:?}"),
            )),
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
