//! OAuth's client credentials grant: an id and a secret, exchanged for a token.

use std::{
    error::Error,
    fs,
    time::{Duration, SystemTime},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use ureq::{
    Agent,
    http::Uri,
    tls::{PemItem, RootCerts, TlsConfig, TlsProvider, parse_pem},
};

use crate::token::OAuthToken;

type BoxError = Box<dyn Error + Send + Sync>;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: u64 = 1 << 20;
/// For a server that does not say how long its tokens last.
const ASSUMED_SECONDS: u64 = 60;
const LONGEST_SECONDS: u64 = 86_400;

pub(super) struct TokenServer {
    pub(super) url: Uri,
    pub(super) client_id: String,
    pub(super) client_secret: String,
    pub(super) scope: Option<String>,
    /// A PEM file, in place of the system's authorities.
    pub(super) authorities: Option<String>,
}

impl TokenServer {
    /// Blocks. An error quotes nothing that could be a secret.
    pub(super) fn fetch(&self) -> Result<OAuthToken, BoxError> {
        let host = self.url.host().unwrap_or_default();
        self.ask()
            .map_err(|error| format!("the token server at {host}: {error}").into())
    }

    fn ask(&self) -> Result<OAuthToken, BoxError> {
        let tls = TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(self.roots()?);
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0);
        let login = BASE64_STANDARD.encode(format!("{}:{}", self.client_id, self.client_secret));
        let scope = self.scope.as_deref().map(|scope| ("scope", scope));
        let asked_at = SystemTime::now();
        let mut response = (agent.build().new_agent().post(&self.url))
            .header("authorization", format!("Basic {login}"))
            .header("accept", "application/json")
            .send_form(
                [("grant_type", "client_credentials")]
                    .into_iter()
                    .chain(scope),
            )?;
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_BYTES)
            .read_to_vec()?;
        let (status, answer) = (
            response.status(),
            serde_json::from_slice::<Value>(&body).unwrap_or_default(),
        );

        if !status.is_success() {
            let advice = match answer["error"].as_str() {
                Some("invalid_client" | "unauthorized_client" | "access_denied") => {
                    ": check the client's id and secret"
                }
                Some("invalid_scope") => ": check the scope",
                Some("unsupported_grant_type") => {
                    ": allow this client the client credentials grant"
                }
                _ => "",
            };
            return Err(format!("it answered {status}{advice}").into());
        }
        let token = answer["access_token"]
            .as_str()
            .filter(|token| !token.is_empty());
        let token = token
            .ok_or("its answer has no `access_token`: check that the URL is the token endpoint")?;
        // Some servers write the number as text.
        let life = &answer["expires_in"];
        let seconds = life.as_u64().or_else(|| life.as_str()?.parse().ok());
        let life = Duration::from_secs(seconds.unwrap_or(ASSUMED_SECONDS).min(LONGEST_SECONDS));
        Ok(OAuthToken::new(token, asked_at + life))
    }

    fn roots(&self) -> Result<RootCerts, BoxError> {
        let Some(file) = &self.authorities else {
            return Ok(RootCerts::PlatformVerifier);
        };
        let pem = fs::read(file).map_err(|error| format!("cannot read {file:?}: {error}"))?;
        let certificates = parse_pem(&pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        Ok(certificates.into())
    }
}
