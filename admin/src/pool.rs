//! The connections that an `Admin` and its clones share. Each is made on first use.

use deadpool::managed::{self, Manager, Metrics, Object, PoolError, RecycleError, RecycleResult};
use oncebox_connect::postgres::{self, Target};
use oncebox_driver::Schema;
use oncebox_inbox::Inbox;

use crate::{
    database::Database,
    error::{Error, ErrorKind, Result},
    history::record::Author,
};

/// Enough that a long audit or replay does not hold up the other calls.
const DATABASE_CONNECTIONS: usize = 4;
const INBOX_CONNECTIONS: usize = 2;

#[derive(Clone)]
pub(crate) struct Pool {
    databases: managed::Pool<Connector>,
    /// An [`Inbox`] runs its own statements, and takes only a driver's pool.
    for_inboxes: deadpool_postgres::Pool,
    /// Under whom this clone's actions are recorded.
    pub(crate) author: Author,
}

impl Pool {
    pub(crate) fn new(target: Target, schema: Schema) -> Result<Self> {
        let for_inboxes = postgres::pool(&target, INBOX_CONNECTIONS)?;
        let databases = managed::Pool::builder(Connector { target, schema })
            .max_size(DATABASE_CONNECTIONS)
            .build()
            .map_err(|error| Error::new(ErrorKind::Settings, error))?;
        Ok(Self {
            databases,
            for_inboxes,
            author: Author::default(),
        })
    }

    pub(crate) fn target(&self) -> &Target {
        &self.databases.manager().target
    }

    pub(crate) fn schema(&self) -> &Schema {
        &self.databases.manager().schema
    }

    /// A connection to a schema whose version this release can use.
    pub(crate) async fn get(&self) -> Result<Object<Connector>> {
        self.databases.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::new(ErrorKind::Postgres, other),
        })
    }

    /// A connection outside the pool, whatever state the schema is in.
    pub(crate) async fn connect_unchecked(&self) -> Result<Database> {
        Database::connect(self.target(), self.schema()).await
    }

    pub(crate) async fn inbox(&self, consumer: &str) -> Result<Inbox> {
        // Our own connection explains a failure better than the driver's pool does.
        drop(self.get().await?);
        Ok(self.inbox_unchecked(consumer))
    }

    /// For a caller that holds one of our connections already.
    pub(crate) fn inbox_unchecked(&self, consumer: &str) -> Inbox {
        Inbox::new(self.for_inboxes.clone(), consumer).schema(self.schema().clone())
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
        let database = Database::connect(&self.target, &self.schema).await?;
        database.check_schema().await?;
        Ok(database)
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
