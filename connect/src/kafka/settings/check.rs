//! Finds the mistakes that show only once all settings are in, and the settings that have no effect.

use super::{
    given::{KERBEROS, MECHANISMS, Settings},
    java, names, stores,
};
use crate::error::Error;

/// Under KIP-848 the broker decides these, and librdkafka refuses them.
const CLASSIC_ONLY: [&str; 2] = ["heartbeat.interval.ms", "session.timeout.ms"];

impl Settings {
    /// Call it before any client is made.
    pub fn check(&self) -> Result<(), Error> {
        self.check_each()?;
        self.check_brokers()?;
        stores::translate(&mut self.values.clone()).map_err(Error::settings)?;
        // librdkafka would ignore the credentials and connect in plain text.
        if !self.is_consumer_without_file()
            && !self.values.contains_key("security.protocol")
            && let Some(key) = self.outside_protocol().next()
        {
            return Err(Error::settings(format!(
                "Kafka setting `{key}` has no effect without `security.protocol`: set that to \
                 SSL, SASL_SSL or SASL_PLAINTEXT"
            )));
        }
        let refuse = |problem| Error::settings(format!("cannot log in to Kafka: {problem}"));
        self.check_login().map_err(refuse)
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

    /// Checks a consumer's settings. Its group is called `consumer`, unless a single setting names another.
    pub fn for_group(mut self, consumer: &str) -> Result<Self, Error> {
        self.check()?;
        if self.brokers.is_none() {
            let problem = "the list of Kafka brokers is empty: give at least one host:port";
            return Err(Error::settings(problem));
        }
        let group = self.values.entry("group.id".to_owned());
        let is_another = group.or_insert(consumer.to_owned()) != consumer;
        // To follow the file could split a topic among the consumers that share it. To ignore it
        // would redo the work of a group that was meant to be continued.
        if is_another && let Some(line) = self.lines.get("group.id") {
            return Err(Error::settings(format!(
                "{line}: Kafka setting `group.id`: consumers that share a file must not share a group, \
                 so remove it, or choose this consumer's with `kafka_setting(\"group.id\", ...)`"
            )));
        }
        for key in CLASSIC_ONLY {
            // Providers' files have these, and the user cannot unset them.
            if !self.is_classic() && self.lines.contains_key(key) {
                self.values.remove(key);
                self.ignored.insert(key.to_owned());
            }
        }
        Ok(self)
    }

    pub fn is_classic(&self) -> bool {
        let protocol = self.get("group.protocol");
        protocol.is_none_or(|protocol| protocol.eq_ignore_ascii_case("classic"))
    }

    /// The names of the settings that have no effect: those given singly, and those from files.
    pub(super) fn without_effect(&self) -> (Vec<&str>, Vec<&str>) {
        let for_tokens = self.oauth.values().filter(|_| !self.uses_tokens());
        let names = self.ignored.iter().chain(self.outside_protocol());
        let (mut single, mut in_files) = (Vec::new(), Vec::new());
        for key in names.chain(for_tokens.map(|(key, _)| key)) {
            // A rule that covers every name with some start also takes one that has run on into a secret.
            let shown = match names::looks_like_a_name(key) {
                true => key,
                false => "(hidden)",
            };
            match self.lines.contains_key(key) {
                true => in_files.push(shown),
                false => single.push(shown),
            }
        }
        (single, in_files)
    }

    /// The settings for TLS or for a login, where the protocol has none.
    fn outside_protocol(&self) -> impl Iterator<Item = &String> {
        let protocol = self.get("security.protocol").unwrap_or_default();
        let is_outside = move |(key, value): &(&String, &String)| {
            (key.starts_with("ssl.") && !protocol.ends_with("SSL")
                || key.starts_with("sasl.") && !protocol.starts_with("SASL"))
                && !java::is_idle_default(key, value)
        };
        self.values.iter().filter(is_outside).map(|(key, _)| key)
    }

    fn check_login(&self) -> Result<(), String> {
        let protocol = self.get("security.protocol").unwrap_or_default();
        let choose = format!("set `sasl.mechanism` to one of: {}", MECHANISMS.join(", "));
        let password = self.get("sasl.username").and(self.get("sasl.password"));
        match self.get("sasl.mechanism") {
            _ if !protocol.starts_with("SASL") || self.oauth.is_librdkafkas() => Ok(()),
            Some("OAUTHBEARER") => self.oauth.source("").map(drop),
            _ if self.is_consumer_without_file() => Ok(()),
            None => Err(choose),
            Some(KERBEROS) => Err(format!("{KERBEROS} (Kerberos) is not supported; {choose}")),
            Some(_) if password.is_none() => {
                Err("set `sasl.username` and `sasl.password`, or `sasl.jaas.config`".to_owned())
            }
            Some(_) => Ok(()),
        }
    }
}
