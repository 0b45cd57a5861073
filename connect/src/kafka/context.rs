//! The callbacks that librdkafka makes on any of our clients.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use rdkafka::{
    ClientConfig, ClientContext,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::ConsumerContext,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::{DeliveryResult, ProducerContext},
};

use super::ffi::{AnyClient, LoggedIn};
use crate::token::Tokens;

/// librdkafka repeats a lasting failure every 30 s, so an older one has been mended.
const FAILURE_LIFETIME: Duration = Duration::from_secs(60);

/// Logs a client in, and remembers why connections fail. Clones share that memory.
///
/// librdkafka calls it only while its client is polled.
#[derive(Clone)]
pub struct Context {
    tokens: Option<Tokens>,
    extensions: Vec<(String, String)>,
    failure: Arc<Mutex<Option<Failure>>>,
    /// Gets each line of the client's log.
    pub(super) listener: Option<mpsc::Sender<String>>,
}

struct Failure {
    reason: String,
    /// A refused login or certificate says more than the disconnects that follow it.
    refusal: bool,
    at: Instant,
}

impl Context {
    pub(super) fn new(tokens: Option<Tokens>, extensions: Vec<(String, String)>) -> Self {
        // If librdkafka is the first to use OpenSSL, then `exit` frees that under librdkafka's
        // running threads, and the process can crash. This call turns the clean-up off.
        openssl::init();
        Self {
            tokens,
            extensions,
            failure: Arc::default(),
            listener: None,
        }
    }

    /// Makes a client whose callbacks go to `callbacks`: a clone of this, or something that calls one.
    pub fn create<C: ClientContext, T>(
        &self,
        config: &ClientConfig,
        callbacks: C,
    ) -> KafkaResult<LoggedIn<T>>
    where
        T: FromClientConfigAndContext<C> + AnyClient,
    {
        let client = config.create_with_context(callbacks)?;
        LoggedIn::new(client, self.tokens.clone(), self.extensions.clone())
    }

    /// Makes a client that needs no callbacks of its own.
    pub fn into_client<T>(self, config: &ClientConfig) -> KafkaResult<LoggedIn<T>>
    where
        T: FromClientConfigAndContext<Self> + AnyClient,
    {
        self.create(config, self.clone())
    }

    /// The latest connection, TLS or SASL failure, to explain a call that only timed out.
    pub fn last_error(&self) -> Option<String> {
        // A client goes on offering its expired token, and the broker's refusal would hide the cause.
        let lack = self.tokens.as_ref().and_then(Tokens::lack);
        let lack = lack.map(|reason| format!("there is no token: {reason}"));
        lack.or_else(|| Some(self.recent_failure().as_ref()?.reason.clone()))
    }

    fn recent_failure(&self) -> MutexGuard<'_, Option<Failure>> {
        let mut failure = self.failure.lock();
        failure.take_if(|failure| failure.at.elapsed() > FAILURE_LIFETIME);
        failure
    }

    fn remember(&self, reason: &str, refusal: bool) {
        let mut failure = self.recent_failure();
        if refusal || !failure.as_ref().is_some_and(|failure| failure.refusal) {
            // The timing that librdkafka appends would make every repeat look like news.
            let reason = reason.rsplit_once(" (after ").map_or(reason, |cut| cut.0);
            let mut reason = reason.replace(char::is_control, " ");
            if reason.contains("Disconnected") {
                reason += "; if the broker is up, check security.protocol";
            }
            *failure = Some(Failure {
                reason,
                refusal,
                at: Instant::now(),
            });
        }
    }
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", "{facility}: {message}");
        if let Some(listener) = &self.listener {
            let _ = listener.send(message.to_owned());
        }
        // Disconnects are only logged, and a listener that wants TLS or SASL shows as one.
        if facility == "FAIL" {
            let reason = message
                .strip_prefix("[thrd:")
                .and_then(|m| m.split_once("]: "));
            self.remember(reason.map_or(message, |cut| cut.1), false);
        }
    }

    fn stats_raw(&self, statistics: &[u8]) {
        tracing::debug!(target: "librdkafka", "{}", String::from_utf8_lossy(statistics));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, PartitionEOF, SSL};

        tracing::debug!(target: "librdkafka", "{error}: {reason}");
        if error.rdkafka_error_code() == Some(Authentication) {
            self.tokens.iter().for_each(Tokens::note_refusal);
        }
        match error.rdkafka_error_code() {
            Some(AllBrokersDown | PartitionEOF) => {}
            code => self.remember(reason, matches!(code, Some(Authentication | SSL))),
        }
    }
}

impl ConsumerContext for Context {}

/// For a producer that only asks questions, and sends no record.
impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}
