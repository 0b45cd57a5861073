//! Lets only a few long reads run at a time.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::timeout};

use super::problem::{Problem, Result};
use crate::{
    admin::Admin,
    error::Error,
    trace::{query::TraceQuery, timeline::Trace},
};

/// Each holds one of the `Admin`'s five connections.
const AT_ONCE: usize = 2;
/// A trace reads the whole outbox, which has no index on keys.
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_FORECAST: Duration = Duration::from_secs(10 * 60);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Searches {
    admin: Admin,
    turns: Arc<Semaphore>,
    /// One at a time, so that the other turn is left for traces.
    forecasts: Arc<Semaphore>,
}

impl Searches {
    pub(super) fn new(admin: &Admin) -> Self {
        Self {
            admin: admin.with_query_timeout(QUERY_TIMEOUT),
            turns: Arc::new(Semaphore::new(AT_ONCE)),
            forecasts: Arc::new(Semaphore::new(1)),
        }
    }

    pub(super) async fn trace(&self, query: TraceQuery) -> Result<Trace> {
        self.run(async |admin| admin.trace(query, drop).await).await
    }

    /// For the count of a rerun, which may read a whole topic.
    pub(super) async fn run_forecast<T, F>(&self, forecast: impl FnOnce(Admin) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = std::result::Result<T, Error>> + Send + 'static,
    {
        let _turn = self.forecasts.acquire().await;
        let too_long = |_| {
            Error::invalid(
                "counting took over ten minutes: select a shorter period, or use the command",
            )
        };
        self.run(|admin| {
            let forecast = timeout(LONGEST_FORECAST, forecast(admin));
            async move { forecast.await.map_err(too_long)? }
        })
        .await
    }

    /// The search keeps its turn until it ends, even if its tab is closed: Postgres would go on with it.
    async fn run<T, F>(&self, search: impl FnOnce(Admin) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = std::result::Result<T, Error>> + Send + 'static,
    {
        let turn = timeout(QUEUE_TIMEOUT, self.turns.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| {
            Problem::busy("two other searches are under way: try again in a minute")
        })?;
        let search = search(self.admin.clone());
        let outcome = tokio::spawn(async move {
            let _turn = turn;
            search.await
        });
        Ok(outcome.await.map_err(Problem::busy)??)
    }
}
