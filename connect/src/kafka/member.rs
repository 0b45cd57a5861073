//! The settings of a consumer group's member: our defaults, the user's, and those that the promises fix.

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap, error::Error as StdError, path::PathBuf, sync::Arc, time::Duration,
};

use rdkafka::{ClientConfig, error::KafkaError, types::RDKafkaConfRes};

use super::{
    cluster::Cluster,
    context::Context,
    java, keys,
    oauth::{METHOD, OAuth},
    properties,
    settings::{MSK_IAM, Role, Settings},
};
use crate::{
    error::Error,
    token::{OAuthToken, TokenSource},
};

const COMMITS: &str =
    "the consumer commits an offset itself, once the message is durable in Postgres";

/// Name, value and reason.
const FIXED: [(&str, &str, &str); 6] = [
    ("enable.auto.commit", "false", COMMITS),
    ("enable.auto.offset.store", "false", COMMITS),
    ("offset.store.method", "broker", COMMITS),
    (
        "isolation.level",
        "read_committed",
        "handlers must never see records of aborted transactions",
    ),
    (
        "auto.offset.reset",
        "earliest",
        "a reset must not skip messages; for a first start, use `start_at_end`",
    ),
    (
        "enable.partition.eof",
        "false",
        "the consumer has no use for these events",
    ),
];

const DEFAULTS: [(&str, &str); 9] = [
    ("client.id", "oncebox"),
    // Brokers send what their disks hold, without a look at it.
    ("check.crcs", "true"),
    // The default is due to change, and a group's members must agree.
    ("group.protocol", "classic"),
    // A pause discards what is prefetched, so keep that small and refill it promptly.
    // The second also bounds one fetch, whose records take several times their compressed size.
    ("queued.min.messages", "20000"),
    ("queued.max.messages.kbytes", "2048"),
    ("fetch.queue.backoff.ms", "10"),
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
    // Finds a topic that is created after the consumer started.
    ("topic.metadata.refresh.interval.ms", "30000"),
];

/// Under KIP-848 the broker decides these, and librdkafka refuses them.
const CLASSIC_DEFAULTS: [(&str, &str); 3] = [
    ("partition.assignment.strategy", "cooperative-sticky"),
    // A mistaken eviction is harmless here, so a dead member's partitions can move soon.
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
];

/// What a member takes from a file, and other clients ignore. The file's other settings for groups
/// are left to the consumers that it was written for: they are fixed here, or name Java classes.
const TAKEN_FROM_FILES: [&str; 6] = [
    "group.instance.id",
    "group.protocol",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "session.timeout.ms",
];

/// What would tie a second client to the group.
const MEMBERSHIP: [&str; 3] = [
    "group.instance.id",
    "group.protocol",
    "group.remote.assignor",
];

/// A member's settings as they are given. A later value replaces an earlier one.
pub struct MemberBuilder(Vec<Given>);

enum Given {
    Setting(String, String),
    File(PathBuf),
    Tokens(TokenSource),
}

impl MemberBuilder {
    pub fn new(brokers: String) -> Self {
        Self(vec![Given::Setting("bootstrap.servers".into(), brokers)])
    }

    /// Takes any setting that librdkafka has, as it is, unless that would break a promise.
    pub fn set(&mut self, key: String, value: String) {
        self.0.push(Given::Setting(key, value));
    }

    /// Takes a properties file, as [`Settings::load_file`] does.
    pub fn load_file(&mut self, path: PathBuf) {
        self.0.push(Given::File(path));
    }

    pub fn set_token_source(
        &mut self,
        source: impl Fn() -> Result<OAuthToken, Box<dyn StdError + Send + Sync>> + Send + Sync + 'static,
    ) {
        self.0.push(Given::Tokens(Arc::new(source)));
    }

    /// Reads the files and checks everything. The group is called `consumer` unless a setting says otherwise.
    pub fn build(self, consumer: &str) -> Result<MemberSettings, Error> {
        let chooses_group =
            |given: &Given| matches!(given, Given::Setting(key, _) if key == "group.id");
        let default_group = (!self.0.iter().any(chooses_group)).then_some(consumer);
        let (mut settings, mut last_values) = (Settings::default(), BTreeMap::new());
        settings.set_verbatim("group.id", consumer);
        // A build with libcurl can fetch tokens itself, and any build can make up unsigned ones.
        let has_own_tokens = self.0.iter().any(|given| {
            let Given::Setting(key, value) = given else {
                return false;
            };
            let is_chosen = |name, choice: &str| key == name && value.eq_ignore_ascii_case(choice);
            (is_chosen(METHOD, "oidc") || is_chosen("enable.sasl.oauthbearer.unsecure.jwt", "true"))
                && check_with_librdkafka(key, value).is_ok()
        });
        for given in &self.0 {
            match given {
                Given::Setting(key, value) if is_fixed(key, value)? => {}
                Given::Setting(key, value) if !has_own_tokens && is_about_tokens(key, value) => {
                    settings.set(key, value)?
                }
                Given::Setting(key, value) => {
                    settings.set_verbatim(key, value);
                    last_values.insert(keys::canonical(key), (key, value));
                }
                Given::File(path) => properties::load(path, |key, value| {
                    take_from_file(&mut settings, key, value, default_group)
                })
                .map_err(for_consumer)?,
                Given::Tokens(source) => {
                    let source = source.clone();
                    settings.set_token_source(move || source());
                }
            }
        }
        if !is_classic(&settings) {
            // Providers' files have these, and the user cannot unset them.
            for (key, _) in CLASSIC_DEFAULTS {
                if !last_values.contains_key(key) {
                    settings.remove(key);
                }
            }
        }
        for (key, value) in last_values.into_values() {
            check_with_librdkafka(key, value)?;
        }
        settings.check_brokers()?;
        let has_login = settings.is_given("sasl.mechanism") || settings.is_given("sasl.username");
        if self.0.iter().any(|given| matches!(given, Given::File(_))) {
            settings.check().map_err(for_consumer)?;
        } else if has_login
            && !settings.is_given("security.protocol")
            && settings.get("security.protocol") == Some("SSL")
        {
            // The scheme of the brokers asks for TLS, and says nothing against a login.
            settings.set_verbatim("security.protocol", "SASL_SSL");
        }
        if settings.has_token_source() {
            settings.check_tokens()?;
        } else if !has_own_tokens {
            let advice = "OAUTHBEARER needs a token: call `ConsumerBuilder::oauth_tokens`, or set sasl.oauthbearer.token.endpoint.url";
            settings.set_token_source(move || Err(advice.into()));
        }
        Ok(MemberSettings(settings))
    }
}

/// The checked settings of a member, and of the clients beside it.
#[derive(Clone, Debug)]
pub struct MemberSettings(Settings);

impl MemberSettings {
    pub fn config(&self) -> ClientConfig {
        let defaults = match is_classic(&self.0) {
            true => [&DEFAULTS[..], &CLASSIC_DEFAULTS].concat(),
            false => DEFAULTS.to_vec(),
        };
        let mut config = self.0.config(Role::Consumer, &defaults);
        // librdkafka warns of that setting whatever its value.
        for (key, value, _) in FIXED
            .iter()
            .filter(|(key, ..)| *key != "offset.store.method")
        {
            config.set(*key, *value);
        }
        config
    }

    /// For a second client, which must stay out of the group.
    pub fn config_without_membership(&self) -> ClientConfig {
        let mut config = self.config();
        for key in MEMBERSHIP {
            config.remove(key);
        }
        config
    }

    /// For reading the member's topics again, outside its group.
    pub fn cluster(&self, timeout: Duration) -> Result<Cluster, Error> {
        let mut settings = self.0.clone();
        for key in MEMBERSHIP.into_iter().chain(["group.id"]) {
            settings.remove(key);
        }
        Cluster::connect(&settings, timeout)
    }

    /// A context for a new client.
    pub fn context(&self) -> Context {
        self.0.context()
    }
}

fn is_about_tokens(key: &str, value: &str) -> bool {
    let key = keys::canonical(key);
    OAuth::has_setting(key) || key == "sasl.mechanism" && value.eq_ignore_ascii_case(MSK_IAM)
}

fn is_classic(settings: &Settings) -> bool {
    let protocol = settings.get("group.protocol");
    protocol.is_none_or(|protocol| protocol.eq_ignore_ascii_case("classic"))
}

/// Fails if the setting is fixed at another value.
fn is_fixed(key: &str, value: &str) -> Result<bool, Error> {
    match FIXED.iter().find(|fixed| fixed.0 == keys::canonical(key)) {
        Some((_, fixed, reason)) if !value.eq_ignore_ascii_case(fixed) => Err(Error::settings(
            format!("the Kafka setting {key:?} must stay \"{fixed}\": {reason}"),
        )),
        found => Ok(found.is_some()),
    }
}

/// `default_group` is `None` if the user has chosen the group outside the file.
fn take_from_file(
    settings: &mut Settings,
    key: &str,
    value: &str,
    default_group: Option<&str>,
) -> Result<(), Error> {
    match keys::canonical(key) {
        // To follow it could split a topic among consumers that share the file, and to ignore it
        // would redo the work of a group that was meant to be continued.
        "group.id" if !java::is_nothing(value) && default_group.is_some_and(|g| g != value) => {
            Err(Error::settings(
                "Kafka setting `group.id`: consumers that share a file must not share a group, so \
                 remove it, or choose this consumer's with `kafka_setting(\"group.id\", ...)`",
            ))
        }
        key if TAKEN_FROM_FILES.contains(&key) && !java::is_nothing(value) => {
            check_with_librdkafka(key, value)?;
            settings.set_verbatim(key, value);
            Ok(())
        }
        key if keys::is_about_delivery(key) => Ok(()),
        _ => settings.set(key, value),
    }
}

/// librdkafka's own text quotes the value, which may be a secret.
fn check_with_librdkafka(key: &str, value: &str) -> Result<(), Error> {
    let problem = match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => return Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            format!("librdkafka has no setting {key:?}")
        }
        Err(KafkaError::ClientConfig(..)) => {
            format!("librdkafka does not accept the value of {key:?}")
        }
        Err(_) => "a Kafka setting contains a NUL character".to_owned(),
    };
    Err(Error::settings(problem))
}

/// The advice about a file is the same for both of its readers, but for their name.
fn for_consumer(error: Error) -> Error {
    Error::settings(error.to_string().replace("the relay", "the consumer"))
}
