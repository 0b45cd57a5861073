//! A producer with the user's settings that sends no record, and only asks questions.

use std::sync::mpsc;

use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    error::KafkaError,
    producer::{DeliveryResult, ProducerContext, ThreadedProducer},
};

use super::{
    context::Context,
    ffi::LoggedIn,
    settings::{Role, Settings, creation_error},
};
use crate::error::Error;

/// The user's settings over these defaults, for [`create`].
pub(super) fn config(settings: &Settings, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = settings.config(Role::Producer, defaults);
    config
        // librdkafka refuses transactions with more than five.
        .remove("max.in.flight.requests.per.connection");
    config
}

/// The client, and the lines of its log. None are kept once the receiver is dropped.
pub(super) fn create(
    config: &ClientConfig,
    common: Context,
) -> Result<(LoggedIn<ThreadedProducer<Logging>>, mpsc::Receiver<String>), Error> {
    let (log, lines) = mpsc::channel();
    let client = common.clone().create(config, Logging { common, log });
    Ok((client.map_err(creation_error)?, lines))
}

pub(super) struct Logging {
    common: Context,
    log: mpsc::Sender<String>,
}

impl ClientContext for Logging {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let _ = self.log.send(message.to_owned());
        self.common.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.common.error(error, reason);
    }
}

impl ProducerContext for Logging {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}
