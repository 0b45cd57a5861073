//! The request to stop.

/// Completes on SIGTERM or Ctrl-C. Pass it to a `run` method.
///
/// Signals are caught from this call on, and not only once the future is polled. From then on they no
/// longer end the process by themselves.
///
/// # Panics
/// Outside a Tokio runtime that has I/O enabled.
pub fn shutdown_signal() -> impl Future<Output = ()> + Send + use<> {
    let signal = listen();
    async {
        match signal {
            Ok(signal) => signal.await,
            Err(error) => {
                tracing::warn!(%error, "cannot listen for signals, so one will end the process at once");
                std::future::pending().await
            }
        }
        tracing::info!("stopping");
    }
}

#[cfg(unix)]
fn listen() -> std::io::Result<impl Future<Output = ()> + Send> {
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
    })
}

#[cfg(not(unix))]
fn listen() -> std::io::Result<impl Future<Output = ()> + Send> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
