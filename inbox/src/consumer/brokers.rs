//! Turns the list of brokers, as it was given, into settings that librdkafka understands.

use oncebox_driver::brokers::Brokers;
use rdkafka::ClientConfig;

use crate::{Error, ErrorKind};

const PROTOCOL: &str = "security.protocol";

/// The settings to add to `config`: bare addresses, and the protocol that their schemes ask for.
pub(super) fn settings(config: &ClientConfig) -> Result<Vec<(String, String)>, Error> {
    let invalid = |problem| Error::new(ErrorKind::Invalid, problem);
    let list = config.get("bootstrap.servers").unwrap_or_default();
    let brokers = Brokers::parse(list).map_err(invalid)?;
    let mut protocol = brokers.protocol(config.get(PROTOCOL)).map_err(invalid)?;
    if config.get(PROTOCOL).is_none() && protocol == Some("SSL") && has_login(config) {
        protocol = Some("SASL_SSL");
    }
    let addresses = ("bootstrap.servers", brokers.addresses());
    let settings = protocol.map(|protocol| (PROTOCOL, protocol)).into_iter();
    let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    Ok(settings.chain([addresses]).map(owned).collect())
}

fn has_login(config: &ClientConfig) -> bool {
    config
        .get("sasl.mechanism")
        .or(config.get("sasl.username"))
        .is_some()
}
