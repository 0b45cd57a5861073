//! How to reach Kafka, and where the calls to it run.

use std::time::Duration;

use oncebox_connect::kafka::{Cluster, Settings};

use crate::error::{Error, Result};

#[derive(Clone)]
pub(crate) struct Kafka {
    pub(crate) settings: Settings,
    pub(crate) timeout: Duration,
}

impl Kafka {
    pub(crate) fn connect(&self) -> Result<Cluster, oncebox_connect::Error> {
        Cluster::connect(&self.settings, self.timeout)
    }
}

/// librdkafka's calls block, so they get a thread. It runs to its end even if the caller has gone.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(Error::kafka)
}
