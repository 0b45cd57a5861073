//! The settings that say where OAUTHBEARER tokens come from.

use std::{collections::BTreeMap, sync::Arc};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Uri;

use super::{
    oidc::{AUDIENCE, TokenServer},
    stores,
};
use crate::token::{self, TokenSource};

const TOKEN_ADVICE: &str = "OAUTHBEARER needs tokens. Set sasl.oauthbearer.token.endpoint.url, or \
    Strimzi's oauth.token.endpoint.uri, to a token server or to file:///PATH; or give the library a token callback";

pub(super) const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
pub(super) const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
pub(super) const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const METHOD: &str = "sasl.oauthbearer.method";
pub(super) const SCOPE: &str = "sasl.oauthbearer.scope";
pub(super) const GRANT: &str = "sasl.oauthbearer.grant.type";
pub(super) const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const URL_ENCODE: &str = "sasl.oauthbearer.header.urlencode";
/// Amazon's login has these options in `sasl.jaas.config` only.
pub(super) const AWS_OPTIONS: [&str; 5] = [
    "awsProfileName",
    "awsRoleArn",
    "awsRoleSessionName",
    "awsRoleExternalId",
    "awsStsRegion",
];

#[derive(Clone, Default)]
pub(super) struct OAuth {
    values: BTreeMap<String, String>,
    /// Replaces the settings, until one of them names a source again.
    callback: Option<TokenSource>,
    is_aws: bool,
    /// A consumer has asked librdkafka for tokens, and its build can supply them.
    pub(super) leave_to_librdkafka: bool,
}

impl OAuth {
    pub(super) fn has_setting(key: &str) -> bool {
        [
            AUDIENCE,
            CLIENT_ID,
            CLIENT_SECRET,
            EXTENSIONS,
            GRANT,
            METHOD,
            SCOPE,
            URL,
            URL_ENCODE,
        ]
        .contains(&key)
            || AWS_OPTIONS.contains(&key)
            || stores::is_https_setting(key)
    }

    /// A librdkafka with libcurl can fetch tokens itself, and any can make up unsigned ones.
    pub(super) fn asks_librdkafka(key: &str, value: &str) -> bool {
        matches!(
            (key, value.to_lowercase().as_str()),
            (METHOD, "oidc") | ("enable.sasl.oauthbearer.unsecure.jwt", "true")
        )
    }

    /// Whether librdkafka gets the tokens itself, and so needs these settings.
    pub(super) fn is_librdkafkas(&self) -> bool {
        let own = [AUDIENCE, stores::HTTPS_STORE, stores::HTTPS_PASSWORD];
        let needs_ours = self.is_aws || own.iter().any(|key| self.get(key).is_some());
        self.leave_to_librdkafka && self.callback.is_none() && !needs_ours
    }

    pub(super) fn values(&self) -> impl Iterator<Item = (&String, &String)> {
        self.values.iter()
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            URL => (self.callback, self.is_aws) = (None, false),
            EXTENSIONS => drop(parse_extensions(value)?),
            METHOD if !["default", "oidc"].contains(&value.to_lowercase().as_str()) => {
                return Err("it must be oidc or default".to_owned());
            }
            _ => {}
        }
        self.values.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.values.remove(key);
    }

    pub(super) fn set_callback(&mut self, callback: TokenSource) {
        self.callback = Some(callback);
    }

    pub(super) fn choose_aws(&mut self) {
        (self.callback, self.is_aws) = (None, true);
    }

    pub(super) fn is_aws(&self) -> bool {
        self.is_aws && self.callback.is_none()
    }

    pub(super) fn extensions(&self) -> Vec<(String, String)> {
        parse_extensions(self.get(EXTENSIONS).unwrap_or_default()).unwrap_or_default()
    }

    /// The source that the settings name, or what they lack.
    pub(super) fn source(&self, brokers: &str) -> Result<TokenSource, String> {
        match (&self.callback, self.get(URL)) {
            _ if self
                .get(GRANT)
                .is_some_and(|grant| grant != "client_credentials") =>
            {
                Err(format!("`{GRANT}` must be client_credentials"))
            }
            (Some(callback), _) => Ok(callback.clone()),
            _ if self.is_aws => self.aws(brokers),
            (None, Some(url)) => match url.strip_prefix("file://").or(url.strip_prefix("file:")) {
                Some(file) => Ok(token::from_file(file.into())),
                None => {
                    let server = self.token_server(url)?;
                    Ok(Arc::new(move || server.fetch()))
                }
            },
            (None, None) => Err(TOKEN_ADVICE.to_owned()),
        }
    }

    fn token_server(&self, url: &str) -> Result<TokenServer, String> {
        let is_web = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
        let url = url.parse().ok().filter(is_web);
        let encodes = self
            .get(URL_ENCODE)
            .is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        let credential = |key, java, strimzi| match self.get(key) {
            Some(text) if encodes => Ok(utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()),
            Some(text) => Ok(text.to_owned()),
            None => Err(format!(
                "set `{key}`, or `{java}` or `{strimzi}` in `sasl.jaas.config`"
            )),
        };
        Ok(TokenServer {
            url: url.ok_or(format!(
                "`{URL}` or `oauth.token.endpoint.uri` must be a URL that starts with https://, http:// or file://"
            ))?,
            client_secret: credential(CLIENT_SECRET, "clientSecret", "oauth.client.secret")?,
            client_id: credential(CLIENT_ID, "clientId", "oauth.client.id")?,
            scope: self.get(SCOPE).map(str::to_owned),
            audience: self.get(AUDIENCE).map(str::to_owned),
            trust: self.values.clone(),
        })
    }

    #[cfg(feature = "aws")]
    fn aws(&self, brokers: &str) -> Result<TokenSource, String> {
        let [profile, role, session_name, external_id, sts_region] =
            AWS_OPTIONS.map(|key| self.get(key).map(str::to_owned));
        let identity = crate::aws::Identity {
            profile,
            role,
            session_name,
            external_id,
            sts_region,
        };
        let brokers = brokers.to_owned();
        Ok(Arc::new(move || {
            let (token, expires_at) = crate::aws::msk_token(&identity, &brokers)?;
            Ok(token::OAuthToken::new(token, expires_at))
        }))
    }

    #[cfg(not(feature = "aws"))]
    fn aws(&self, _: &str) -> Result<TokenSource, String> {
        Err(crate::error::NEEDS_AWS.to_owned())
    }
}

/// `name=value,name=value`, with the characters that SASL allows.
fn parse_extensions(text: &str) -> Result<Vec<(String, String)>, &'static str> {
    let pair = |pair: &str| {
        let (name, value) = pair
            .split_once('=')
            .map(|(name, value)| (name.trim(), value.trim()))?;
        let is_name =
            !["", "auth"].contains(&name) && name.bytes().all(|c| c.is_ascii_alphabetic());
        (is_name && value.bytes().all(|c| (b' '..=b'~').contains(&c)))
            .then(|| (name.to_owned(), value.to_owned()))
    };
    let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
    (pairs.map(pair).collect::<Option<_>>())
        .ok_or("write the extensions as logicalCluster=ID,identityPoolId=ID, with only letters in each name")
}
