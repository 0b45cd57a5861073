//! What librdkafka says of a setting, without the value that its own messages quote.

use rdkafka::{ClientConfig, error::KafkaError, types::RDKafkaConfRes};

use super::names;
use crate::error::Error;

pub(super) fn check(key: &str, value: &str) -> Result<(), String> {
    let accepted = ClientConfig::new().set(key, value).create_native_config();
    accepted.map(drop).map_err(|error| describe(&error))
}

/// Why a client could not be created.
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
            if names::is_secret(key) || value.contains(['=', ':', ';', '@', ' ']) =>
        {
            "librdkafka does not accept its value".to_owned()
        }
        KafkaError::ClientConfig(_, problem, ..) | KafkaError::ClientCreation(problem) => {
            problem.trim().replace(char::is_control, " ")
        }
        other => other.to_string(),
    }
}
