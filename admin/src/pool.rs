//! The connections that an `Admin` and its clones share. Each is made on first use.

use std::time::Duration;

use deadpool::managed::{self, Manager, Metrics, Object, PoolError, RecycleError, RecycleResult};
use oncebox_connect::postgres::{Session, Target};
use oncebox_core::Schema;
use oncebox_inbox::store::{Author, Runner};

use crate::{
    database::{Database, in_time},
    error::{Error, ErrorKind, Result},
};

/// Enough that four long calls, such as traces or replays, do not hold up the others.
const CONNECTIONS: usize = 5;

/// With hidden rows, a status would look well and an action would find nothing to do.
const REQUIRE_ALL_ROWS: &str =
    "select {schema}.require_all_rows(variadic {schema}.row_secured_tables())";

#[derive(Clone)]
pub(crate) struct Pool {
    databases: managed::Pool<Connector>,
    /// Under whom this clone's actions are recorded.
    pub(crate) author: Author,
    /// How long this clone waits for a connection, and for each statement.
    pub(crate) deadline: Duration,
}

impl Pool {
    pub(crate) fn new(target: Target, schema: Schema) -> Result<Self> {
        let databases = managed::Pool::builder(Connector { target, schema })
            .max_size(CONNECTIONS)
            .build()
            .map_err(|error| Error::new(ErrorKind::Settings, error))?;
        Ok(Self {
            databases,
            author: Author::default(),
            deadline: Session::DEFAULT_DEADLINE,
        })
    }

    pub(crate) fn target(&self) -> &Target {
        &self.databases.manager().target
    }

    pub(crate) fn schema(&self) -> &Schema {
        &self.databases.manager().schema
    }

    /// A connection to a schema whose version this release can use, and whose rows this role sees.
    pub(crate) async fn get(&self) -> Result<Object<Connector>> {
        let database = in_time(self.deadline, self.databases.get()).await?;
        let mut database = database.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::new(ErrorKind::Postgres, other),
        })?;
        database.set_deadline(self.deadline);
        database.author = self.author.clone();
        database.check_schema_once().await?;
        database.rows(REQUIRE_ALL_ROWS, &[]).await?;
        Ok(database)
    }

    /// A connection outside the pool, whatever state the schema is in.
    pub(crate) async fn connect_unchecked(&self) -> Result<Database> {
        let mut database = Database::connect(self.target(), self.schema()).await?;
        database.set_deadline(self.deadline);
        Ok(database)
    }
}

pub(crate) struct Connector {
    target: Target,
    schema: Schema,
}

impl Manager for Connector {
    type Type = Database;
    type Error = Error;

    async fn create(&self) -> Result<Database> {
        Database::connect(&self.target, &self.schema).await
    }

    async fn recycle(&self, database: &mut Database, _: &Metrics) -> RecycleResult<Error> {
        match database.is_reusable() {
            true => Ok(()),
            false => Err(RecycleError::message(
                "it is closed, or its last statement failed",
            )),
        }
    }
}
