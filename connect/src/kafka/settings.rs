//! The user's Kafka settings, checked as they are given.

use std::{
    collections::BTreeMap,
    error::Error as StdError,
    fmt,
    path::Path,
    sync::{Arc, OnceLock},
};

use rdkafka::{ClientConfig, config::RDKafkaLogLevel, error::KafkaError, types::RDKafkaConfRes};

use super::{
    brokers::Brokers,
    context::Context,
    jaas, java, keys,
    oauth::{AWS_OPTIONS, OAuth},
    properties, stores,
};
use crate::{
    error::Error,
    token::{OAuthToken, Tokens},
};

const MECHANISMS: &[&str] = &[
    "PLAIN",
    "SCRAM-SHA-256",
    "SCRAM-SHA-512",
    "OAUTHBEARER",
    MSK_IAM,
];
/// The name in Amazon's Java library. MSK takes the same signature as an OAUTHBEARER token.
pub(super) const MSK_IAM: &str = "AWS_MSK_IAM";
const MSK_HANDLERS: &str = "software.amazon.msk.auth.iam.";
/// Java's default mechanism, which matters only if the protocol has a login.
const KERBEROS: &str = "GSSAPI";

/// Settings under their canonical names. `Debug` shows no secret.
#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<String, String>,
    /// A bad list is no error yet, since a flag may replace a file's placeholder.
    brokers: Option<Result<Brokers, String>>,
    oauth: OAuth,
    /// Made when first needed, and shared by the clones that have not been changed.
    tokens: Arc<OnceLock<Option<Tokens>>>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Role {
    Producer,
    /// A group's member has settings on top of these: see [`MemberSettings`](super::MemberSettings).
    Consumer,
}

impl Settings {
    /// Takes one setting in librdkafka's or Java's spelling. A later value replaces an earlier one.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.tokens = Arc::default();
        self.apply(keys::canonical(key), value).map_err(|problem| {
            Error::settings(match key.trim() {
                key if keys::looks_like_a_name(key) => format!("Kafka setting `{key}`: {problem}"),
                _ => "expected a Kafka setting, such as security.protocol=SSL".to_owned(),
            })
        })
    }

    /// Takes every setting in a properties file.
    pub fn load_file(&mut self, path: &Path) -> Result<(), Error> {
        properties::load(path, |key, value| self.set(key, value))
    }

    /// Takes a setting in librdkafka's spelling as it is. The caller has checked it.
    pub(super) fn set_verbatim(&mut self, key: &str, value: &str) {
        self.tokens = Arc::default();
        match keys::canonical(key) {
            "bootstrap.servers" => self.brokers = Some(Brokers::parse(value)),
            key @ "security.protocol" => drop(self.values.insert(key.into(), value.to_uppercase())),
            key => drop(self.values.insert(key.into(), value.into())),
        }
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.values.remove(key);
    }

    /// Whether the user has set this, rather than a scheme in the list of brokers.
    pub(super) fn is_given(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub(super) fn has_token_source(&self) -> bool {
        self.oauth.names_a_source()
    }

    /// Whether the login is Amazon MSK's IAM.
    pub fn uses_aws_iam(&self) -> bool {
        self.uses_tokens() && self.oauth.is_aws()
    }

    fn uses_tokens(&self) -> bool {
        let has_login = self
            .get("security.protocol")
            .is_some_and(|protocol| protocol.starts_with("SASL"));
        has_login && self.get("sasl.mechanism") == Some("OAUTHBEARER")
    }

    /// Fails if the login needs tokens, and the settings do not say how to get them.
    pub(super) fn check_tokens(&self) -> Result<(), Error> {
        match self.oauth.source("") {
            Err(problem) if self.uses_tokens() => Err(Error::settings(format!(
                "cannot log in to Kafka: {problem}"
            ))),
            _ => Ok(()),
        }
    }

    /// The user's value for a setting, under any of its names.
    pub fn get(&self, key: &str) -> Option<&str> {
        let key = keys::canonical(key);
        let given = self.values.get(key).map(String::as_str);
        match (key, &self.brokers) {
            ("bootstrap.servers", Some(Ok(brokers))) => Some(brokers.addresses()),
            ("security.protocol", Some(Ok(brokers))) => brokers.protocol(given).unwrap_or(given),
            _ => given.or(self.oauth.get(key)),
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

    /// Fails if the list of brokers cannot be read, or asks for more security than the settings give.
    pub fn check_brokers(&self) -> Result<(), Error> {
        let given = self.values.get("security.protocol").map(String::as_str);
        match &self.brokers {
            Some(Ok(brokers)) => brokers.protocol(given).map(drop).map_err(Error::settings),
            Some(Err(problem)) => Err(Error::settings(problem)),
            None => Ok(()),
        }
    }

    /// Finds the mistakes that show only once all settings are in. Call it before [`Self::config`].
    pub fn check(&self) -> Result<(), Error> {
        self.check_brokers()?;
        stores::translate(&mut self.values.clone()).map_err(Error::settings)?;
        let protocol = self.get("security.protocol").unwrap_or_default();
        // librdkafka would ignore the credentials and connect in plain text.
        let is_unused = |(key, value): &(&String, &String)| {
            (key.starts_with("ssl.") && !protocol.ends_with("SSL")
                || key.starts_with("sasl.") && !protocol.starts_with("SASL"))
                && !java::is_idle_default(key, value)
        };
        if let Some((key, _)) = self.values.iter().find(is_unused)
            && !self.values.contains_key("security.protocol")
        {
            return Err(Error::settings(format!(
                "Kafka setting `{key}` has no effect without `security.protocol`: set that to SSL, \
                 SASL_SSL or SASL_PLAINTEXT"
            )));
        }
        let problem = match self.get("sasl.mechanism") {
            _ if !protocol.starts_with("SASL") => return Ok(()),
            None => format!("set `sasl.mechanism` to one of: {}", MECHANISMS.join(", ")),
            Some(KERBEROS) => format!(
                "{KERBEROS} (Kerberos) is not supported; set `sasl.mechanism` to one of: {}",
                MECHANISMS.join(", ")
            ),
            Some("OAUTHBEARER") => return self.check_tokens(),
            Some(_)
                if self
                    .get("sasl.username")
                    .and(self.get("sasl.password"))
                    .is_none() =>
            {
                "set `sasl.username` and `sasl.password`, or `sasl.jaas.config`".to_owned()
            }
            Some(_) => return Ok(()),
        };
        Err(Error::settings(format!(
            "cannot log in to Kafka: {problem}"
        )))
    }

    /// `defaults`, overridden by the user's settings for this role.
    pub fn config(&self, role: Role, defaults: &[(&str, &str)]) -> ClientConfig {
        let defaults = defaults.iter().copied();
        let mut values: BTreeMap<_, _> = defaults
            .map(|(key, value)| (keys::canonical(key).to_owned(), value.to_owned()))
            .collect();
        let is_for_role = |(key, _): &(String, String)| match role {
            Role::Producer => !keys::is_consumer_only(key),
            Role::Consumer => !keys::is_producer_only(key),
        };
        values.extend(self.values.clone().into_iter().filter(is_for_role));
        for key in ["bootstrap.servers", "security.protocol"] {
            values.extend(
                self.get(key)
                    .map(|value| (key.to_owned(), value.to_owned())),
            );
        }
        if let Err(problem) = stores::translate(&mut values) {
            // The file went bad after `check`. Its settings stay, so creating the client fails.
            tracing::warn!("{problem}");
        }
        java::reconcile(&mut values);
        let mut config = ClientConfig::from_iter(values);
        // The context needs the failures whatever is being logged.
        config.set_log_level(RDKafkaLogLevel::Debug);
        config
    }

    /// A context for a new client.
    pub fn context(&self) -> Context {
        let tokens = self.tokens.get_or_init(|| {
            let source = self
                .oauth
                .source(self.get("bootstrap.servers").unwrap_or_default());
            source.ok().filter(|_| self.uses_tokens()).map(Tokens::new)
        });
        Context::new(tokens.clone(), self.oauth.extensions())
    }

    fn apply(&mut self, key: &str, value: &str) -> Result<(), String> {
        let value = if keys::is_secret(key) {
            value
        } else {
            value.trim()
        };
        if key.contains('\0') || value.contains('\0') {
            return Err("it holds a NUL byte".to_owned());
        }
        if keys::is_unset_by_default(key) && java::is_nothing(value) {
            self.values.remove(key);
            self.oauth.remove(key);
            return Ok(());
        }
        if let Some(fixed) = keys::as_fixed(key) {
            if fixed.accepts(value) {
                return Ok(());
            }
            return Err(format!("remove it, because {}", fixed.reason));
        }
        let value = match key {
            _ if key.ends_with(".callback.handler.class") && value.starts_with(MSK_HANDLERS) => {
                self.oauth.choose_aws();
                return Ok(());
            }
            _ if keys::is_for_others(key) => return Ok(()),
            "bootstrap.servers" => {
                self.brokers = Some(Brokers::parse(value));
                return Ok(());
            }
            _ if !keys::is_secret(key) && keys::holds_a_secret(value) => {
                return Err("its value holds another setting: give each its own line or -X".into());
            }
            "sasl.jaas.config" => {
                let mut settings = jaas::translate(value)?.into_iter();
                return settings.try_for_each(|(key, value)| self.apply(key, &value));
            }
            _ if OAuth::has_setting(key) || AWS_OPTIONS.contains(&key) => {
                return self.oauth.set(key, value);
            }
            _ if key.contains("sasl.oauthbearer.") => {
                return Err("it is not supported. Tokens come from a client id and secret, from file:///PATH or from a callback".into());
            }
            "sasl.mechanism" if value.eq_ignore_ascii_case(MSK_IAM) => {
                self.oauth.choose_aws();
                "OAUTHBEARER".to_owned()
            }
            "sasl.mechanism" if value.eq_ignore_ascii_case(KERBEROS) => KERBEROS.to_owned(),
            "sasl.mechanism" if !MECHANISMS.contains(&value.to_uppercase().as_str()) => {
                return Err(format!("it must be one of: {}", MECHANISMS.join(", ")));
            }
            "sasl.mechanism" | "security.protocol" => value.to_uppercase(),
            "ssl.endpoint.identification.algorithm" if value.is_empty() => "none".to_owned(),
            _ if key.ends_with(".pem") => stores::rewrap_pem(value),
            _ => java::nearest(key, value).map_or_else(|| value.to_owned(), |n| n.to_string()),
        };
        if let Some(checked) = java::check_level(key, &value) {
            checked?;
        } else if !stores::is_store_setting(key) {
            let accepted = ClientConfig::new().set(key, &value).create_native_config();
            accepted.map_err(|error| describe(&error))?;
        }
        self.values.insert(key.to_owned(), value);
        Ok(())
    }
}

/// Why a client could not be created, without the value that rdkafka's own message quotes.
pub fn creation_error(error: KafkaError) -> Error {
    Error::settings(match &error {
        KafkaError::ClientConfig(_, _, key, _) => {
            format!("Kafka setting `{key}`: {}", describe(&error))
        }
        _ => format!("cannot create a Kafka client: {}", describe(&error)),
    })
}

fn describe(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..) => {
            "there is no such setting; correct or remove it".to_owned()
        }
        // librdkafka quotes the value, and one with more than a word may be a misplaced secret.
        KafkaError::ClientConfig(_, _, key, value)
            if keys::is_secret(key) || value.contains(['=', ':', ';', '@', ' ']) =>
        {
            "librdkafka does not accept its value".to_owned()
        }
        KafkaError::ClientConfig(_, problem, ..) | KafkaError::ClientCreation(problem) => {
            problem.trim().replace(char::is_control, " ")
        }
        other => other.to_string(),
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.values.iter().map(|(key, value)| {
            (
                key,
                if keys::is_secret(key) {
                    "(hidden)"
                } else {
                    value
                },
            )
        });
        let brokers = self.get("bootstrap.servers");
        let mut map = f.debug_map();
        map.entries(brokers.map(|brokers| ("bootstrap.servers", brokers)));
        map.entries(shown).finish()
    }
}
