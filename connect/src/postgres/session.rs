//! A connection on which every statement runs in a transaction of oncebox's own.

use std::time::Duration;

use oncebox_core::{BusyBackend, Connection, DatabaseError, Limits, Standalone};
use tokio_postgres::Client;

use super::{
    connect::{Connected, connect},
    target::Target,
};
use crate::error::Error;

/// COMMIT follows its statement at once, unless the process is frozen.
const DEFAULT_IDLE: Duration = Duration::from_secs(10);

/// One connection. Dropping it closes the socket, even if the server has stopped answering.
///
/// It lends out its client only for migrations, so that no statement can run at the database's default
/// isolation level, or wait without a limit.
pub struct Session {
    connected: Connected,
    begin: String,
}

impl Session {
    /// For a command. Generous, since one statement may discard or count millions of rows.
    pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(600);

    /// Connects to the first server that will do. The error's kind is `Settings` if trying again
    /// cannot help.
    pub async fn connect(target: &Target) -> Result<Self, Error> {
        Ok(Self {
            connected: connect(target).await?,
            begin: begin_within(Self::DEFAULT_DEADLINE),
        })
    }

    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.begin = limits.begin();
        self
    }

    /// For a client that waits this long for each answer, from the next statement on.
    pub fn set_deadline(&mut self, deadline: Duration) {
        self.begin = begin_within(deadline);
    }

    /// Whether the server has closed it.
    pub fn is_closed(&self) -> bool {
        self.connected.client.is_closed()
    }

    pub fn connection(&self) -> Connection<'_> {
        self.beginning_with(&self.begin)
    }

    /// For statements under other limits than the session's. `begin` is from [`Limits::begin`].
    pub fn beginning_with<'a>(&'a self, begin: &'a str) -> Connection<'a> {
        Connection::Standalone(Standalone {
            client: &self.connected.client,
            begin,
            cork: Some(&self.connected.cork),
        })
    }

    pub async fn busy_backends(
        &self,
        deadline: Duration,
    ) -> Result<Vec<BusyBackend>, DatabaseError> {
        BusyBackend::all(self.beginning_with(&BusyBackend::begin(deadline))).await
    }

    /// Only for the runner of migrations, which begins its own transaction, at read committed and
    /// with limits.
    pub fn client_for_migrations(&mut self) -> &mut Client {
        &mut self.connected.client
    }
}

fn begin_within(deadline: Duration) -> String {
    Limits::within(deadline).idle(DEFAULT_IDLE).begin()
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connected.task.abort();
    }
}
