//! The end of everything that runs beside the faults.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};

/// Tells a task when to stop.
pub(crate) type Stop = tokio::sync::watch::Receiver<bool>;

/// Sleeps until `moment`. False if the time to stop comes first.
pub(crate) async fn go_on_at(moment: Instant, stop: &mut Stop) -> bool {
    tokio::select! {
        biased;
        _ = stop.wait_for(|&stop| stop) => false,
        () = tokio::time::sleep_until(moment) => true,
    }
}

/// Asks twice a second, and takes an error for a no. False if `limit` or the time to stop comes first.
pub(crate) async fn comes_true(
    limit: Duration,
    stop: &Stop,
    condition: impl AsyncFn() -> Result<bool>,
) -> bool {
    let wait = async {
        while !matches!(condition().await, Ok(true)) {
            sleep(Duration::from_millis(500)).await;
        }
    };
    let mut stop = stop.clone();
    tokio::select! {
        _ = stop.wait_for(|&stop| stop) => false,
        outcome = timeout(limit, wait) => outcome.is_ok(),
    }
}
