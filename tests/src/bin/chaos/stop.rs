//! The end of everything that runs beside the faults.

use tokio::time::Instant;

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
