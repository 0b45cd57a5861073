//! Passwords that expire, such as a cloud's access tokens.

use std::{
    error::Error,
    fmt,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::password_command;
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
    /// Held while the source is asked, so that a pool which fills up asks once.
    asking: Arc<tokio::sync::Mutex<()>>,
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
            asking: Arc::default(),
        }
    }

    /// Runs `command` with `sh -c`, and takes the line that it prints as good for a minute.
    pub fn command(command: impl Into<String>) -> Self {
        let command = command.into();
        Self::callback(move || {
            let command = command.clone();
            async move {
                let password = password_command::run(&command).await?;
                Ok((password, SystemTime::now() + COMMAND_LIFETIME))
            }
        })
    }

    /// A password that has not expired and is not `refused`, or else the latest one, or why there is none.
    pub(super) async fn get(
        &self,
        refused: Option<&str>,
        limit: Duration,
    ) -> Result<String, String> {
        let _asking = match self.asking.try_lock() {
            Ok(asking) => asking,
            Err(_) => {
                if let Some((password, _)) = self.known.lock().unexpired(refused) {
                    return Ok(password);
                }
                self.asking.lock().await
            }
        };
        if self.known.lock().is_due(refused) {
            let answer = self.ask(limit).await;
            self.known.lock().note("a password for Postgres", answer);
        }
        self.known
            .lock()
            .current(refused)
            .map(|(password, _)| password)
    }

    async fn ask(&self, limit: Duration) -> Result<Secret, String> {
        let fetch = AssertUnwindSafe(async { (self.fetch)().await }).catch_unwind();
        let answer = timeout(limit, fetch).await.map_err(|_| {
            format!(
                "its source gave no answer in {} s: mend it, or raise `connect_timeout`",
                limit.as_secs()
            )
        })?;
        let answer = answer.map_err(|_| "the password callback panicked")?;
        let (text, expires_at) = answer.map_err(|error| error.to_string())?;
        if text.is_empty() || text.len() > MAX_BYTES || text.contains(['\n', '\0']) {
            return Err(format!(
                "its source must give the password alone, as one line of 1 to {MAX_BYTES} bytes"
            ));
        }
        Ok((text, expires_at))
    }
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
        source.known.lock().asked = None;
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
        source.known.lock().latest.as_mut().unwrap().1 = SystemTime::UNIX_EPOCH;
        assert_eq!(later(&source, None).await.as_deref(), Ok("1"));
        assert!(source.known.lock().asked.as_ref().unwrap().1.is_some());
    }

    #[tokio::test]
    async fn a_slow_source_holds_up_only_those_who_need_a_new_password() {
        let source = counting(Duration::from_secs(3600), 2);
        source.get(None, LIMIT).await.unwrap();
        let mut refused = Box::pin(later(&source, Some("1")));
        assert!((&mut refused).now_or_never().is_none());
        assert_eq!(source.get(None, LIMIT).now_or_never(), Some(Ok("1".into())));
        assert_eq!(refused.await.as_deref(), Ok("2"));
    }

    #[tokio::test]
    async fn a_callback_that_panics_is_an_outage() {
        let source = PasswordSource::callback(|| async { panic!("hunter2") });
        assert_eq!(
            source.get(None, LIMIT).await.unwrap_err(),
            "the password callback panicked"
        );
    }

    #[tokio::test]
    async fn a_command_that_is_given_up_on_leaves_no_process() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let source = PasswordSource::command(format!("sleep 600 >{} | cat", pipe.display()));
        let asking = tokio::spawn(async move { source.get(None, LIMIT).await });
        // The pipe opens once `sleep` has it, and ends when `sleep` does.
        let reading = tokio::task::spawn_blocking(move || {
            let pipe = std::fs::File::open(pipe)?;
            asking.abort();
            std::io::read_to_string(pipe)
        });
        assert_eq!(timeout(LIMIT, reading).await.unwrap().unwrap().unwrap(), "");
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
            ("true", LIMIT, "it is empty"),
            ("echo Warning; echo hunter2", LIMIT, "one line"),
            ("yes hunter2", LIMIT, "one line"),
            (r"printf 'hunter2\377'", LIMIT, "not UTF-8"),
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
