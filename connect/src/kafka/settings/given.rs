//! Takes the user's settings one by one, and translates each to librdkafka's spelling.

use std::{
    collections::{BTreeMap, BTreeSet},
    error::Error as StdError,
    fmt,
    path::Path,
    sync::{Arc, OnceLock},
};

use super::{
    brokers::Brokers,
    jaas, java, librdkafka, names,
    oauth::OAuth,
    properties,
    rules::{self, Purpose, Verdict},
    stores,
};
use crate::{
    error::Error,
    token::{OAuthToken, Tokens},
};

pub(super) const MECHANISMS: &[&str] = &[
    "PLAIN",
    "SCRAM-SHA-256",
    "SCRAM-SHA-512",
    "OAUTHBEARER",
    MSK_IAM,
];
/// The name in Amazon's Java library. MSK takes the same signature as an OAUTHBEARER token.
const MSK_IAM: &str = "AWS_MSK_IAM";
const MSK_HANDLERS: &str = "software.amazon.msk.auth.iam.";
/// Java's default mechanism, which matters only if the protocol has a login.
pub(super) const KERBEROS: &str = "GSSAPI";

/// A later value replaces an earlier one, and the first mistake waits for [`check`](Self::check).
/// `Debug` shows no secret.
#[derive(Clone, Default)]
pub struct Settings {
    pub(super) purpose: Purpose,
    /// Under their canonical names.
    pub(super) values: BTreeMap<String, String>,
    /// A bad list is no mistake yet, since a flag may replace a file's placeholder.
    pub(super) brokers: Option<Result<Brokers, String>>,
    pub(super) oauth: OAuth,
    /// The file and line of each setting whose value is from a file.
    pub(super) lines: BTreeMap<String, String>,
    /// The names that the rules leave without effect.
    pub(super) ignored: BTreeSet<String>,
    has_file: bool,
    mistake: Option<Error>,
    /// Made for the first client, and shared by the clones that have not been changed.
    pub(super) tokens: Arc<OnceLock<Option<Tokens>>>,
}

impl Settings {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            ..Self::default()
        }
    }

    /// Takes one setting, in librdkafka's or Java's spelling.
    pub fn set(&mut self, key: &str, value: &str) {
        self.take(key, value, None);
    }

    /// Takes every setting in a properties file.
    pub fn load_file(&mut self, path: &Path) {
        self.has_file = true;
        let take = |key: &str, value: &str, line: &str| self.take(key, value, Some(line));
        if let Err(error) = properties::load(path, take) {
            self.mistake.get_or_insert(error);
        }
    }

    /// Sets where OAUTHBEARER tokens come from. `source` runs on a thread of its own.
    pub fn set_token_source(
        &mut self,
        source: impl Fn() -> Result<OAuthToken, Box<dyn StdError + Send + Sync>> + Send + Sync + 'static,
    ) {
        self.tokens = Arc::default();
        self.oauth.set_callback(Arc::new(source));
    }

    /// Fails if a setting or a file was refused.
    pub fn check_each(&self) -> Result<(), Error> {
        self.mistake.clone().map_or(Ok(()), Err)
    }

    /// The user's value for a setting, under any of its names.
    pub fn get(&self, key: &str) -> Option<&str> {
        let key = names::canonical(key);
        let given = self.values.get(key).map(String::as_str);
        match (key, &self.brokers) {
            ("bootstrap.servers", Some(Ok(brokers))) => Some(brokers.addresses()),
            ("security.protocol", Some(Ok(brokers))) => match brokers.protocol(given) {
                // The scheme of the brokers asks for TLS, and says nothing against a login.
                Ok(Some("SSL")) if given.is_none() && self.has_login_without_file() => {
                    Some("SASL_SSL")
                }
                protocol => protocol.unwrap_or(given),
            },
            _ => given.or(self.oauth.get(key)),
        }
    }

    /// Whether the login is Amazon MSK's IAM.
    pub fn uses_aws_iam(&self) -> bool {
        self.uses_tokens() && self.oauth.is_aws()
    }

    pub(super) fn uses_tokens(&self) -> bool {
        let protocol = self.get("security.protocol").unwrap_or_default();
        protocol.starts_with("SASL") && self.get("sasl.mechanism") == Some("OAUTHBEARER")
    }

    /// Only librdkafka checks such a consumer's login, since its build may support more than ours.
    pub(super) fn is_consumer_without_file(&self) -> bool {
        self.purpose == Purpose::Consumer && !self.has_file
    }

    fn has_login_without_file(&self) -> bool {
        let keys = ["sasl.mechanism", "sasl.username"];
        self.is_consumer_without_file() && keys.iter().any(|key| self.values.contains_key(*key))
    }

    fn take(&mut self, key: &str, value: &str, line: Option<&str>) {
        self.tokens = Arc::default();
        if let Err(problem) = self.apply(names::canonical(key), value, line) {
            let place = line.map(|line| format!("{line}: ")).unwrap_or_default();
            self.mistake
                .get_or_insert(Error::settings(match key.trim() {
                    key if names::looks_like_a_name(key) => {
                        format!("{place}Kafka setting `{key}`: {problem}")
                    }
                    _ => format!("{place}expected a Kafka setting, such as security.protocol=SSL"),
                }));
        }
    }

    fn apply(&mut self, key: &str, value: &str, line: Option<&str>) -> Result<(), String> {
        let value = match names::is_secret(key) {
            true => value,
            false => value.trim(),
        };
        if key.contains('\0') || value.contains('\0') {
            return Err("it holds a NUL byte".to_owned());
        }
        if java::leaves_unset(key, value) {
            self.values.remove(key);
            self.oauth.remove(key);
            return Ok(());
        }
        if key.ends_with(".callback.handler.class") && value.starts_with(MSK_HANDLERS) {
            self.oauth.choose_aws();
            return Ok(());
        }
        let verdict = rules::judge(key, value, self.purpose, line.is_some())?;
        // A file never overrules the group that the program has chosen.
        let is_chosen = self.values.contains_key(key) && !self.lines.contains_key(key);
        let verdict = match line {
            Some(_) if key == "group.id" && is_chosen => Verdict::Ignored,
            _ => verdict,
        };
        if verdict == Verdict::Taken || verdict == Verdict::Useless {
            self.store(key, value, line)?;
        } else if self.values.contains_key(key) {
            return Ok(());
        }
        self.note(key, verdict, line);
        Ok(())
    }

    fn note(&mut self, key: &str, verdict: Verdict, line: Option<&str>) {
        match line {
            Some(line) => self.lines.insert(key.to_owned(), line.to_owned()),
            None => self.lines.remove(key),
        };
        match verdict {
            Verdict::Useless | Verdict::Ignored => self.ignored.insert(key.to_owned()),
            Verdict::Taken | Verdict::Implied => self.ignored.remove(key),
        };
    }

    fn store_jaas(&mut self, text: &str, line: Option<&str>) -> Result<(), String> {
        for jaas::Translated { option, key, value } in jaas::translate(text)? {
            match key {
                Some(key) => (self.apply(key, &value, line))
                    .map_err(|problem| format!("its option `{option}`: {problem}"))?,
                None => self.note(&option, Verdict::Ignored, line),
            }
        }
        Ok(())
    }

    fn store(&mut self, key: &str, value: &str, line: Option<&str>) -> Result<(), String> {
        let is_for_librdkafka = self.purpose == Purpose::Consumer && line.is_none();
        if is_for_librdkafka && OAuth::asks_librdkafka(key, value) {
            self.oauth.leave_to_librdkafka |= librdkafka::check(key, value).is_ok();
        }
        let value = match key {
            "bootstrap.servers" => {
                self.brokers = Some(Brokers::parse(value));
                return Ok(());
            }
            _ if !names::is_secret(key) && names::holds_a_secret(value) => {
                return Err("its value holds another setting: give each its own line or -X".into());
            }
            "sasl.jaas.config" => return self.store_jaas(value, line),
            _ if OAuth::has_setting(key) => return self.oauth.set(key, value),
            _ if key.contains("sasl.oauthbearer.") && !is_for_librdkafka => {
                return Err("it is not supported. Tokens come from a client id and secret, from file:///PATH or from a callback".into());
            }
            "sasl.mechanism" => match value.to_uppercase() {
                mechanism if mechanism == MSK_IAM => {
                    self.oauth.choose_aws();
                    "OAUTHBEARER".to_owned()
                }
                mechanism if mechanism == KERBEROS || MECHANISMS.contains(&&*mechanism) => {
                    mechanism
                }
                _ => return Err(format!("it must be one of: {}", MECHANISMS.join(", "))),
            },
            "security.protocol" => value.to_uppercase(),
            "ssl.endpoint.identification.algorithm" if value.is_empty() && !is_for_librdkafka => {
                "none".to_owned()
            }
            _ if key.ends_with(".pem") => stores::rewrap_pem(value),
            _ => java::nearest(key, value).map_or_else(|| value.to_owned(), |n| n.to_string()),
        };
        if let Some(checked) = java::check_level(key, &value) {
            checked?;
        } else if !stores::is_store_setting(key) {
            librdkafka::check(key, &value)?;
        }
        self.values.insert(key.to_owned(), value);
        Ok(())
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = (self.values.iter()).map(|(key, value)| match names::is_secret(key) {
            true => (key, "(hidden)"),
            false => (key, value.as_str()),
        });
        let brokers = self.get("bootstrap.servers");
        let mut map = f.debug_map();
        map.entries(brokers.map(|brokers| ("bootstrap.servers", brokers)));
        map.entries(shown).finish()
    }
}
