//! OAuth's client credentials grant: an id and a secret, exchanged for a token.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use ureq::{
    Agent,
    http::{StatusCode, Uri},
    tls::{Certificate, RootCerts, TlsConfig, TlsProvider},
};

use super::stores::{self, Values};
use crate::{proxy::Proxy, token::OAuthToken};

type BoxError = Box<dyn Error + Send + Sync>;

/// Neither Java nor librdkafka has a name for it.
pub(super) const AUDIENCE: &str = "sasl.oauthbearer.audience";

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: u64 = 1 << 20;
/// For a server that does not say how long its tokens last.
const ASSUMED_SECONDS: u64 = 60;
const LONGEST_SECONDS: u64 = 86_400;
const MAX_REASON_BYTES: usize = 400;
/// A reason is not shown if it has this many bytes in a row from the secret.
const TELLING_BYTES: usize = 8;

pub(super) struct TokenServer {
    pub(super) url: Uri,
    pub(super) client_id: String,
    pub(super) client_secret: String,
    pub(super) scope: Option<String>,
    pub(super) audience: Option<String>,
    /// The settings that name authorities. Their files are read for each token, since they get renewed.
    pub(super) trust: Values,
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
            .proxy(self.proxy()?)
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0);
        let form = [
            ("grant_type", Some("client_credentials")),
            ("scope", self.scope.as_deref()),
            ("audience", self.audience.as_deref()),
        ];
        let asked_at = SystemTime::now();
        let mut response = (agent.build().new_agent().post(&self.url))
            .header("authorization", format!("Basic {}", self.login()))
            .header("accept", "application/json")
            .send_form(
                form.into_iter()
                    .filter_map(|(name, value)| Some((name, value?))),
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
            return Err(self.refusal(status, &answer).into());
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

    fn login(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.client_id, self.client_secret))
    }

    fn refusal(&self, status: StatusCode, answer: &Value) -> String {
        // The standard's fields, and Okta's.
        let [code, description] = [
            ["error", "errorCode"],
            ["error_description", "errorSummary"],
        ]
        .map(|names| names.into_iter().find_map(|name| answer[name].as_str()));
        let advice = match (code.unwrap_or_default(), status) {
            _ if self.audience.is_none() && description.is_some_and(|d| d.contains("audience")) => {
                &format!(": set `{AUDIENCE}`")
            }
            // The second is Auth0's. With another status, it has accepted the secret.
            ("invalid_client", _) | ("access_denied", StatusCode::UNAUTHORIZED) => {
                ": check the client's id and secret"
            }
            ("invalid_scope", _) => ": check the scope",
            ("unsupported_grant_type", _) => ": allow this client the client credentials grant",
            _ => "",
        };
        let parts = [code, description].into_iter().flatten();
        let parts: Vec<_> = parts.filter_map(|text| self.fit_to_show(text)).collect();
        match parts.join(": ") {
            reason if reason.is_empty() => format!("it answered {status}{advice}"),
            reason => format!("it answered {status}{advice}. It says {reason:?}"),
        }
    }

    /// The first words of a server's text, unless they echo the request's secret.
    fn fit_to_show(&self, text: &str) -> Option<String> {
        let mut length = 0;
        let words = text.split_whitespace().take_while(|word| {
            length += word.len() + 1;
            length <= MAX_REASON_BYTES
        });
        let shown = words.collect::<Vec<_>>().join(" ");
        let decoded = |text: &str| percent_decode_str(text).collect::<Vec<_>>();
        let text = decoded(&shown);
        let is_echoed = |secret: Vec<u8>| {
            let size = secret.len().clamp(1, TELLING_BYTES);
            (secret.windows(size)).any(|part| text.windows(size).any(|other| other == part))
        };
        let is_telling = is_echoed(decoded(&self.client_secret)) || is_echoed(self.login().into());
        (!is_telling && !shown.is_empty()).then_some(shown)
    }

    /// ureq's own choice takes any of the variables for any scheme.
    fn proxy(&self) -> Result<Option<ureq::Proxy>, BoxError> {
        let scheme = self.url.scheme_str().unwrap_or_default();
        let proxy = Proxy::for_scheme(scheme)
            .filter(|proxy| proxy.is_for(self.url.host().unwrap_or_default()));
        let proxy = proxy.map(|proxy| ureq::Proxy::new(&proxy.url)).transpose();
        proxy.map_err(|_| {
            let scheme = scheme.to_uppercase();
            format!("{scheme}_PROXY or ALL_PROXY must be a URL such as http://proxy:3128").into()
        })
    }

    fn roots(&self) -> Result<RootCerts, BoxError> {
        let authorities = stores::https_authorities(&self.trust)?;
        if authorities.is_empty() {
            return Ok(RootCerts::PlatformVerifier);
        }
        let encoded = authorities.iter().flat_map(|authority| authority.to_der());
        Ok(encoded
            .map(|der| Certificate::from_der(&der).to_owned())
            .into())
    }
}
