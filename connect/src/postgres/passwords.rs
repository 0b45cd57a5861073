//! Passwords that expire, such as a cloud's access tokens.

use std::{
    error::Error,
    fmt,
    process::Stdio,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::future::BoxFuture;
use tokio::{io::AsyncReadExt, process::Command, sync::Mutex, time::timeout};

use crate::renewal::{Renewal, Secret};

type BoxError = Box<dyn Error + Send + Sync>;
type Fetch = dyn Fn() -> BoxFuture<'static, Result<(String, SystemTime), BoxError>> + Send + Sync;

/// A command does not say when its password expires.
const COMMAND_LIFETIME: Duration = Duration::from_secs(60);
/// Postgres takes no longer password.
const MAX_BYTES: usize = 65_535;

/// Supplies the password for each new connection to Postgres, in place of any other.
///
/// A password is used for four fifths of its life, or until Postgres refuses it. A source that fails is an
/// outage, which is waited out. Clones share their password, and `Debug` does not show it.
#[derive(Clone)]
pub struct PasswordSource {
    fetch: Arc<Fetch>,
    known: Arc<Mutex<Renewal>>,
}

impl PasswordSource {
    /// Calls `fetch` for a password and the time at which it expires. The text of its error is logged.
    pub fn callback<F>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(String, SystemTime), BoxError>> + Send + 'static,
    {
        Self {
            fetch: Arc::new(move || Box::pin(fetch())),
            known: Arc::default(),
        }
    }

    /// Runs `command` with `sh -c`, and takes the line that it prints as good for a minute.
    pub fn command(command: impl Into<String>) -> Self {
        let command = command.into();
        Self::callback(move || run(command.clone()))
    }

    /// A password that has not expired and is not `refused`, or else the latest one, or why there is none.
    pub(super) async fn get(
        &self,
        refused: Option<&str>,
        limit: Duration,
    ) -> Result<String, String> {
        // Held across the call, so that a pool which fills up asks once.
        let mut known = self.known.lock().await;
        if known.is_due(refused) {
            known.note("a password for Postgres", self.ask(limit).await);
        }
        known.current(refused).map(|(password, _)| password)
    }

    async fn ask(&self, limit: Duration) -> Result<Secret, String> {
        let answer = timeout(limit, (self.fetch)()).await.map_err(|_| {
            format!(
                "its source gave no answer in {} s: mend it, or raise `connect_timeout`",
                limit.as_secs()
            )
        })?;
        let (text, expires_at) = answer.map_err(|error| error.to_string())?;
        if text.is_empty() || text.len() > MAX_BYTES || text.contains(['\n', '\0']) {
            return Err(format!(
                "its source must give the password alone, as one line of 1 to {MAX_BYTES} bytes"
            ));
        }
        Ok((text, expires_at))
    }
}

/// Neither the command nor its complaints are quoted, since either may hold a secret.
async fn run(command: String) -> Result<(String, SystemTime), BoxError> {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &command])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = shell
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("cannot run `sh`: {error}"))?;
    let (output, mut printed) = (
        child.stdout.take().ok_or("the command has no output")?,
        String::new(),
    );
    output
        .take(2 * MAX_BYTES as u64)
        .read_to_string(&mut printed)
        .await?;
    let status = child.wait().await?;
    // One that prints too much dies of the closed pipe, which is not the cause.
    if !status.success() && printed.len() <= MAX_BYTES {
        return Err(
            format!("the password command failed ({status}): run it by hand to see why").into(),
        );
    }
    let password = printed
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    Ok((password.to_owned(), SystemTime::now() + COMMAND_LIFETIME))
}

impl fmt::Debug for PasswordSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PasswordSource").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use futures_util::future::join_all;

    use super::*;

    const LIMIT: Duration = Duration::from_secs(60);

    /// Gives "1", "2" and so on, each for `life`, and fails from `last` on.
    fn counting(life: Duration, last: u32) -> PasswordSource {
        let calls = AtomicU32::new(1);
        PasswordSource::callback(move || {
            let call = calls.fetch_add(1, Relaxed);
            async move {
                tokio::task::yield_now().await;
                match call <= last {
                    true => Ok((call.to_string(), SystemTime::now() + life)),
                    false => Err("it is\ndown".into()),
                }
            }
        })
    }

    /// As if the shortest interval had passed.
    async fn later(source: &PasswordSource, refused: Option<&str>) -> Result<String, String> {
        source.known.lock().await.asked = None;
        source.get(refused, LIMIT).await
    }

    #[tokio::test]
    async fn a_password_is_shared_until_it_expires_or_is_refused() {
        let lasting = counting(Duration::from_secs(3600), 2);
        let crowd = join_all((0..20).map(|_| lasting.get(None, LIMIT))).await;
        assert_eq!(crowd, vec![Ok("1".to_owned()); 20]);
        assert_eq!(later(&lasting, None).await.as_deref(), Ok("1"));
        assert_eq!(later(&lasting, Some("1")).await.as_deref(), Ok("2"));
        assert_eq!(later(&lasting, Some("1")).await.as_deref(), Ok("2"));
        assert_eq!(later(&lasting, Some("2")).await.unwrap_err(), "it is down");

        let brief = counting(Duration::ZERO, 2);
        assert_eq!(later(&brief, None).await.as_deref(), Ok("1"));
        assert_eq!(later(&brief, None).await.as_deref(), Ok("2"));
        assert_eq!(later(&brief, None).await.unwrap_err(), "it is down");
    }

    #[tokio::test]
    async fn a_password_outlives_a_failed_renewal() {
        let source = counting(Duration::from_secs(3600), 1);
        source.get(None, LIMIT).await.unwrap();
        source.known.lock().await.latest.as_mut().unwrap().1 = SystemTime::UNIX_EPOCH;
        assert_eq!(later(&source, None).await.as_deref(), Ok("1"));
        assert!(
            source
                .known
                .lock()
                .await
                .asked
                .as_ref()
                .unwrap()
                .1
                .is_some()
        );
    }

    #[tokio::test]
    async fn a_command_gives_one_line_or_a_reason_without_its_secret() {
        let get =
            async |command: &str, limit| PasswordSource::command(command).get(None, limit).await;
        for command in [
            "printf ' p w'",
            "echo ' p w'",
            r"printf '\357\273\277 p w\r\n\r\n'",
        ] {
            assert_eq!(get(command, LIMIT).await.as_deref(), Ok(" p w"));
        }
        for (command, limit, reason) in [
            (
                "echo hunter2; echo hunter2 >&2; exit 3",
                LIMIT,
                "exit status: 3",
            ),
            ("true", LIMIT, "one line"),
            ("echo Warning; echo hunter2", LIMIT, "one line"),
            ("yes hunter2", LIMIT, "one line"),
            (r"printf 'hunter2\377'", LIMIT, "utf-8"),
            ("exec sleep 600", Duration::from_millis(10), "no answer"),
        ] {
            let error = get(command, limit).await.unwrap_err();
            assert!(
                error.contains(reason) && !error.contains("hunter2"),
                "{command}: {error}"
            );
        }
    }
}
