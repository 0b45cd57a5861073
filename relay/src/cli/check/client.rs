//! A Kafka client with the user's settings, for questions that the relay's producer does not ask.

use std::{error::Error, sync::mpsc};

use oncebox_connect::kafka::{self, Role};
use rdkafka::{
    ClientConfig, ClientContext,
    client::OAuthToken,
    config::RDKafkaLogLevel,
    error::KafkaError,
    producer::{DeliveryResult, ProducerContext, ThreadedProducer},
};

use crate::{builder::Config, fault::Fault};

/// It sends no record.
pub(super) type Client = ThreadedProducer<Context>;

/// The user's settings, for [`create`].
pub(super) fn settings(config: &Config) -> ClientConfig {
    let defaults = [("client.id", "oncebox")];
    let mut settings = config.kafka.config(Role::Producer, &defaults);
    settings
        .set("allow.auto.create.topics", "false")
        // librdkafka refuses transactions with more than five.
        .remove("max.in.flight.requests.per.connection");
    settings
}

/// The client, and the lines of its log.
pub(super) fn create(
    config: &Config,
    settings: &ClientConfig,
) -> Result<(Client, mpsc::Receiver<String>), Fault> {
    let (log, lines) = mpsc::channel();
    let common = config.kafka.context();
    let client = settings.create_with_context(Context { common, log });
    Ok((client.map_err(kafka::creation_error)?, lines))
}

pub(super) struct Context {
    common: kafka::Context,
    log: mpsc::Sender<String>,
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let _ = self.log.send(message.to_owned());
        self.common.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.common.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.common.generate_oauth_token(config)
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}
