//! The request to stop.

use anyhow::Result;

/// A future for SIGTERM or Ctrl-C. Signals are caught from this call on, not from its first poll.
#[cfg(unix)]
pub(super) fn shutdown() -> Result<impl Future<Output = ()> + Send + use<>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}

/// A future for Ctrl-C.
#[cfg(not(unix))]
pub(super) fn shutdown() -> Result<impl Future<Output = ()> + Send + use<>> {
    Ok(async {
        let _ = tokio::signal::ctrl_c().await;
    })
}
