//! Tokens for SASL OAUTHBEARER.

use std::{
    error::Error,
    fmt, fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use crate::renewal::{Renewal, Secret};

/// A login that is refused for another reason must not cost a token each time.
const INTERVAL_AFTER_REFUSAL: Duration = Duration::from_secs(10);
/// How long a token from a file is used before the file is read again.
const FILE_TOKEN_LIFETIME: Duration = Duration::from_secs(30);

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
}

impl Tokens {
    pub(crate) fn new(source: TokenSource) -> Self {
        let known = Arc::default();
        Self { source, known }
    }

    /// Blocks while the source is asked.
    pub(crate) fn get(&self) -> Result<Secret, String> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.is_due(None) {
            let answer = match catch_unwind(AssertUnwindSafe(|| (self.source)())) {
                Ok(Ok(token)) => Ok((token.value, token.expires_at)),
                Ok(Err(error)) => Err(error.to_string()),
                Err(_) => Err("the token callback panicked".to_owned()),
            };
            known.note("a token for Kafka", answer);
        }
        known.current(None)
    }

    /// Why there is no token, if that is so. Never blocks.
    pub(crate) fn lack(&self) -> Option<String> {
        let lack = self.known.try_lock().ok()?.current(None).err();
        lack.filter(|reason| !reason.is_empty())
    }

    /// Has the token renewed early, since it may have been revoked. Never blocks.
    pub(crate) fn note_refusal(&self) {
        if let Ok(mut known) = self.known.try_lock()
            && (known.asked.as_ref()).is_some_and(|(at, _)| at.elapsed() > INTERVAL_AFTER_REFUSAL)
            && let Some((_, renew_at)) = &mut known.latest
        {
            *renew_at = SystemTime::UNIX_EPOCH;
        }
    }
}

/// Reads tokens from a file that something else keeps fresh, such as a Kubernetes volume.
pub(crate) fn from_file(file: PathBuf) -> TokenSource {
    Arc::new(move || {
        let text = fs::read_to_string(&file).map_err(|e| format!("cannot read {file:?}: {e}"))?;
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
            tokens.known.lock().unwrap().asked = Some((earlier, None));
        };
        assert_eq!(tokens.get().unwrap().0, "1");
        tokens.note_refusal();
        age();
        assert_eq!(tokens.clone().get().unwrap().0, "1");
        tokens.note_refusal();
        assert_eq!(tokens.get().unwrap().0, "2");
    }
}
