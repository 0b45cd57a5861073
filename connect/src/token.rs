//! Tokens for SASL OAUTHBEARER.

use std::{
    error::Error,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;

use crate::{
    file::read_secret,
    renewal::{Renewal, Secret},
};

/// A login that is refused for another reason must not cost a token each time.
const INTERVAL_AFTER_REFUSAL: Duration = Duration::from_secs(10);
/// How long a token from a file is used before the file is read again.
const FILE_TOKEN_LIFETIME: Duration = Duration::from_secs(30);

/// Between looks for a token that another thread has asked for.
pub(crate) const AWAITED_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) type TokenSource =
    Arc<dyn Fn() -> Result<OAuthToken, Box<dyn Error + Send + Sync>> + Send + Sync>;

/// A bearer token for `sasl.mechanism=OAUTHBEARER`. `Debug` does not show it.
#[derive(Clone)]
pub struct OAuthToken {
    value: String,
    expires_at: SystemTime,
}

impl OAuthToken {
    /// The next token is asked for when four fifths of the time to `expires_at` have passed.
    pub fn new(value: impl Into<String>, expires_at: SystemTime) -> Self {
        let value = value.into();
        Self { value, expires_at }
    }
}

impl fmt::Debug for OAuthToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthToken")
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}

/// A source and its latest token. Clones share it, so that a new client costs no request.
#[derive(Clone)]
pub(crate) struct Tokens {
    source: TokenSource,
    known: Arc<Mutex<Renewal>>,
    /// Held while the source is asked, which `known` never is.
    asking: Arc<Mutex<()>>,
}

impl Tokens {
    pub(crate) fn new(source: TokenSource) -> Self {
        Self {
            source,
            known: Arc::default(),
            asking: Arc::default(),
        }
    }

    /// Blocks if it is the one that asks the source. `None` while another asks, and there is no token.
    pub(crate) fn get(&self) -> Option<Result<Secret, String>> {
        let Some(_asking) = self.asking.try_lock() else {
            return self.known.lock().unexpired(None).map(Ok);
        };
        if self.known.lock().is_due(None) {
            let answer = match catch_unwind(AssertUnwindSafe(|| (self.source)())) {
                Ok(Ok(token)) => Ok((token.value, token.expires_at)),
                Ok(Err(error)) => Err(error.to_string()),
                Err(_) => Err("the token callback panicked".to_owned()),
            };
            self.known.lock().note("a token for Kafka", answer);
        }
        Some(self.known.lock().current(None))
    }

    /// Why there is no token, if that is so.
    pub(crate) fn lack(&self) -> Option<String> {
        let known = self.known.lock();
        match known.current(None) {
            Err(reason) if !reason.is_empty() => Some(reason),
            _ if known.unexpired(None).is_none() && self.asking.is_locked() => {
                Some("its source has not answered yet".to_owned())
            }
            _ => None,
        }
    }

    /// Has the token renewed early, since it may have been revoked.
    pub(crate) fn note_refusal(&self) {
        let mut known = self.known.lock();
        if (known.asked.as_ref()).is_some_and(|(at, _)| at.elapsed() > INTERVAL_AFTER_REFUSAL)
            && let Some((_, renew_at)) = &mut known.latest
        {
            *renew_at = SystemTime::UNIX_EPOCH;
        }
    }
}

/// Reads tokens from a file that something else keeps fresh, such as a Kubernetes volume.
pub(crate) fn from_file(file: PathBuf) -> TokenSource {
    Arc::new(move || {
        let text = read_secret(&file).map_err(|e| format!("cannot read {file:?}: {e}"))?;
        if text.trim().contains([' ', '\n', '"', '\'']) {
            let problem = "must hold the token alone, on one line, without quotes or `Bearer`";
            return Err(format!("{file:?} {problem}").into());
        }
        let expires_at = SystemTime::now() + FILE_TOKEN_LIFETIME;
        Ok(OAuthToken::new(text.trim(), expires_at))
    })
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicU32, Ordering::Relaxed},
        time::Instant,
    };

    use super::*;

    #[test]
    fn a_source_that_hangs_holds_up_only_the_one_who_asks() {
        let gate = Arc::new(std::sync::Barrier::new(2));
        let sources_gate = gate.clone();
        let tokens = Tokens::new(Arc::new(move || {
            sources_gate.wait();
            sources_gate.wait();
            Ok(OAuthToken::new(
                "t",
                SystemTime::now() + Duration::from_secs(3600),
            ))
        }));
        for has_token in [false, true] {
            std::thread::scope(|scope| {
                scope.spawn(|| tokens.get());
                gate.wait();
                let meanwhile = (tokens.get().is_some(), tokens.lack().is_none());
                gate.wait();
                assert_eq!(meanwhile, (has_token, has_token));
            });
            let mut known = tokens.known.lock();
            (known.asked, known.latest.as_mut().unwrap().1) = (None, SystemTime::UNIX_EPOCH);
        }
    }

    #[test]
    fn a_file_that_is_empty_or_too_long_gives_no_token() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let source = from_file(file.path().into());
        for (length, reason) in [(0, "it is empty"), (10 << 20, "it is over 1 MiB")] {
            file.as_file().set_len(length).unwrap();
            let error = source().unwrap_err().to_string();
            assert!(error.contains(&format!("{:?}: {reason}", file.path())));
        }
        for text in ["Bearer hunter2", "\"hunter2\"", "# ours\nhunter2"] {
            std::fs::write(&file, text).unwrap();
            let error = source().unwrap_err().to_string();
            assert!(error.contains("the token alone") && !error.contains("hunter2"));
        }
        std::fs::write(&file, "\u{feff} token\r\n").unwrap();
        assert_eq!(source().unwrap().value, "token");
    }

    #[test]
    fn a_token_is_shared_until_a_broker_refuses_it() {
        let calls = AtomicU32::new(1);
        let tokens = Tokens::new(Arc::new(move || {
            let expiry = SystemTime::now() + Duration::from_secs(3600);
            Ok(OAuthToken::new(
                calls.fetch_add(1, Relaxed).to_string(),
                expiry,
            ))
        }));
        let age = || {
            let earlier = Instant::now() - INTERVAL_AFTER_REFUSAL * 2;
            tokens.known.lock().asked = Some((earlier, None));
        };
        assert_eq!(tokens.get().unwrap().unwrap().0, "1");
        tokens.note_refusal();
        age();
        assert_eq!(tokens.clone().get().unwrap().unwrap().0, "1");
        tokens.note_refusal();
        assert_eq!(tokens.get().unwrap().unwrap().0, "2");
    }
}
