//! Asking the server about the backends of connections that no longer answer.

use std::time::Duration;

use oncebox_core::{BusyBackend, Tag};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::driver::DriverPool;

/// To connect and get an answer.
const DEADLINE: Duration = Duration::from_secs(15);

/// What became of the backend of a transaction.
#[derive(Clone, Copy)]
pub(super) enum Backend {
    Busy,
    /// It has ended, is on another server, or waits for a client that it cannot hear.
    Gone,
    /// The server could not be asked, and said so or closed the connection.
    Refused,
    /// The question got no answer, as behind a pooler whose server connections all wait.
    Unknown,
}

/// Holds one connection at most, and shares each answer among all who ask.
pub(super) struct Probe {
    pub(super) pool: DriverPool,
    last: Mutex<Option<Report>>,
}

struct Report {
    asked: Instant,
    busy: Result<Vec<BusyBackend>, Backend>,
}

impl Probe {
    pub(super) fn new(pool: DriverPool) -> Self {
        Self {
            pool,
            last: Mutex::default(),
        }
    }

    /// Goes by an answer to a question that was asked after `since`.
    pub(super) async fn look_for(&self, tag: Tag, since: Instant) -> Backend {
        let mut last = self.last.lock().await;
        let answer = match last.take().filter(|answer| answer.asked > since) {
            Some(answer) => answer,
            None => self.ask().await,
        };
        match &last.insert(answer).busy {
            Ok(busy) if busy.iter().any(|backend| backend.tag == tag) => Backend::Busy,
            Ok(_) => Backend::Gone,
            Err(unclear) => *unclear,
        }
    }

    async fn ask(&self) -> Report {
        let asked = Instant::now();
        let busy = match timeout(DEADLINE, self.pool.busy_backends(DEADLINE)).await {
            Ok(answer) => answer.map_err(|_| Backend::Refused),
            Err(_) => Err(Backend::Unknown),
        };
        Report { asked, busy }
    }
}
