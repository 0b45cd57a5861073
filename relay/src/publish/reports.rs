//! The producer's callbacks.

use std::{
    error::Error as StdError,
    sync::{Mutex, MutexGuard, PoisonError},
};

use rdkafka::{
    ClientContext,
    client::OAuthToken,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{DeliveryResult, ProducerContext},
};

use super::producer::Failure;
use crate::{builder::Config, kafka};

/// Collects delivery failures. It runs on librdkafka's callbacks, so it must not panic.
pub(super) struct Reports {
    pub(super) common: kafka::Context,
    failures: Mutex<Vec<Failure>>,
}

impl Reports {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            common: config.kafka.context(),
            failures: Mutex::default(),
        }
    }

    pub(super) fn note(&self, tag: usize, error: &KafkaError) {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        self.failures().push((tag, code));
    }

    pub(super) fn failures(&self) -> MutexGuard<'_, Vec<Failure>> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, tag: usize) {
        if let Err((error, _)) = result {
            self.note(tag, error);
        }
    }
}

impl ClientContext for Reports {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = kafka::Context::ENABLE_REFRESH_OAUTH_TOKEN;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.common.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.common.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn StdError>> {
        self.common.generate_oauth_token(config)
    }
}
