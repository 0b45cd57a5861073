//! A connection on which every statement runs in a transaction of oncebox's own.

use std::time::Duration;

use oncebox_driver::{BusyBackend, Connection, Cork, DatabaseError, Limits, Standalone};
use tokio::task::JoinHandle;
use tokio_postgres::{
    Client, Row,
    types::{ToSql, Type},
};

use super::connect::Connected;

/// For a command. Generous, since one statement may discard or count millions of rows.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(600);
/// COMMIT follows its statement at once, unless the process is frozen.
const DEFAULT_IDLE: Duration = Duration::from_secs(10);

/// One connection. Dropping it closes the socket, even if the server has stopped answering.
///
/// It does not lend out its client, so that no statement can run at the database's default
/// isolation level, or wait without a limit.
pub(crate) struct Session {
    client: Client,
    task: JoinHandle<()>,
    cork: Cork,
    begin: String,
}

impl Session {
    pub(super) fn new(Connected { client, task, cork }: Connected) -> Self {
        let begin = Limits::within(DEFAULT_DEADLINE).idle(DEFAULT_IDLE).begin();
        Self {
            client,
            task,
            cork,
            begin,
        }
    }

    pub(crate) fn with_limits(mut self, limits: Limits) -> Self {
        self.begin = limits.begin();
        self
    }

    pub(crate) fn standalone(&self) -> Standalone<'_> {
        Standalone {
            client: &self.client,
            begin: &self.begin,
            cork: Some(&self.cork),
        }
    }

    pub(crate) fn connection(&self) -> Connection<'_> {
        Connection::Standalone(self.standalone())
    }

    pub(crate) async fn query_typed(
        &self,
        sql: &str,
        params: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        self.standalone().query(sql, params).await
    }

    pub(crate) async fn busy_backends(
        &self,
        deadline: Duration,
    ) -> Result<Vec<BusyBackend>, DatabaseError> {
        BusyBackend::all(Connection::Standalone(Standalone {
            begin: &BusyBackend::begin(deadline),
            ..self.standalone()
        }))
        .await
    }

    /// The runner begins its own transaction, at read committed and with limits.
    #[cfg(feature = "cli")]
    pub(crate) async fn migrate(
        &mut self,
        schema: &oncebox_driver::Schema,
    ) -> Result<Vec<u32>, oncebox_migrations::Error> {
        oncebox_migrations::migrate(&mut self.client, schema).await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.task.abort();
    }
}
