//! Tokens for SASL OAUTHBEARER.

use std::{
    error::Error,
    fmt, fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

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
    /// A client asks for the next token when four fifths of the time to `expires_at` have passed.
    pub fn new(value: impl Into<String>, expires_at: SystemTime) -> Self {
        let value = value.into();
        Self { value, expires_at }
    }

    pub(crate) fn into_native(self) -> rdkafka::client::OAuthToken {
        let expiry = self.expires_at.duration_since(UNIX_EPOCH);
        // librdkafka multiplies this by 1,000.
        let latest = i64::MAX / 1000;
        let expiry = i64::try_from(expiry.unwrap_or_default().as_millis()).unwrap_or(latest);
        rdkafka::client::OAuthToken {
            token: self.value,
            // Only for librdkafka's own logs: the broker takes the principal from the token.
            principal_name: "oncebox".to_owned(),
            lifetime_ms: expiry.min(latest),
        }
    }
}

impl fmt::Debug for OAuthToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthToken")
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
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
