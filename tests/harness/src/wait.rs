//! Waiting on a condition.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep, timeout_at};

/// How long a wait lasts before it fails. Only a failing test spends it, so it allows for a
/// heavily loaded machine.
pub const TIMEOUT: Duration = Duration::from_secs(180);

/// Runs what must outlive a test's own runtime, or go on while that one is blocked.
pub(crate) static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("harness");
    builder.enable_all().build().expect("a runtime starts")
});

/// Waits for `condition` to return `Ok(true)`. An error counts as "not yet", and the last one is
/// reported if [`TIMEOUT`] runs out.
///
/// ```no_run
/// # async fn test(client: tokio_postgres::Client) -> anyhow::Result<()> {
/// oncebox_harness::eventually("the table is empty", || async {
///     Ok(client.query("select from t", &[]).await?.is_empty())
/// })
/// .await
/// # }
/// ```
pub async fn eventually<F>(what: &str, condition: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    eventually_within(TIMEOUT, what, condition).await
}

/// [`eventually`], with a limit of the caller's choice.
pub async fn eventually_within<F>(
    limit: Duration,
    what: &str,
    mut condition: impl FnMut() -> F,
) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(5);
    let mut last = anyhow!("the check did not return");
    while Instant::now() < deadline {
        match timeout_at(deadline, condition()).await {
            Ok(Ok(true)) => return Ok(()),
            Ok(Ok(false)) => last = anyhow!("the condition was false"),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(100));
    }
    Err(last.context(format!("gave up after {limit:?} waiting until: {what}")))
}
