//! Keeps a client supplied with OAUTHBEARER tokens.
//!
//! rdkafka's own callback cannot carry SASL extensions, is never served for an admin client, and would
//! hold up a client's other events while a token server is slow.

use std::{
    ffi::CString,
    ops::Deref,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, UNIX_EPOCH},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext,
    admin::AdminClient,
    bindings as rd,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    producer::{Producer, ProducerContext, ThreadedProducer},
};

use crate::{
    renewal::Secret,
    token::{AWAITED_INTERVAL, Tokens},
};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// A client that gets tokens for as long as it lives, if its settings call for any.
pub struct LoggedIn<T> {
    // First, so that it is dropped before the client.
    _supply: Option<Supply>,
    client: T,
}

/// One of rdkafka's clients. No other crate can name this, and so none can implement it.
pub trait AnyClient {
    fn native(&self) -> Native;
}

pub struct Native(*mut rd::rd_kafka_t);

// SAFETY: librdkafka's calls are thread-safe.
unsafe impl Send for Native {}

struct Supply {
    /// `None` once the client may be gone.
    client: Arc<Mutex<Option<Native>>>,
    _stop: mpsc::Sender<()>,
}

impl<T: AnyClient> LoggedIn<T> {
    pub(in crate::kafka) fn new(
        client: T,
        tokens: Option<Tokens>,
        extensions: Vec<(String, String)>,
    ) -> KafkaResult<Self> {
        let _supply = tokens.map(|tokens| Supply::start(client.native(), tokens, extensions));
        let _supply = _supply
            .transpose()
            .map_err(|error| KafkaError::ClientCreation(error.to_string()))?;
        Ok(Self { _supply, client })
    }
}

impl<T> Deref for LoggedIn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl Supply {
    /// Nobody waits for the thread, which may be inside a slow source.
    fn start(
        client: Native,
        tokens: Tokens,
        extensions: Vec<(String, String)>,
    ) -> std::io::Result<Self> {
        let (client, (_stop, stopped)) = (Arc::new(Mutex::new(Some(client))), mpsc::channel());
        let (shared, mut last) = (client.clone(), None);
        let supply = move || loop {
            let token = tokens.get();
            if token != last
                && let (Some(client), Some(token)) = (&*shared.lock(), &token)
                && let Err(reason) = token
                    .clone()
                    .and_then(|token| client.set_token(token, &extensions))
            {
                client.set_failure(&reason);
            }
            let pause = if token.is_some() {
                LOOK_INTERVAL
            } else {
                AWAITED_INTERVAL
            };
            last = token;
            if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        };
        std::thread::Builder::new()
            .name("oncebox-token".into())
            .spawn(supply)?;
        Ok(Self { client, _stop })
    }
}

impl Drop for Supply {
    fn drop(&mut self) {
        *self.client.lock() = None;
    }
}

impl Native {
    fn set_token(
        &self,
        (token, expires_at): Secret,
        extensions: &[(String, String)],
    ) -> Result<(), String> {
        // librdkafka's own message would quote a part of the token.
        let refused =
            || "the token has expired, or has a character that SASL does not allow".to_owned();
        let token = CString::new(token).map_err(|_| refused())?;
        let texts = extensions.iter().flat_map(|(name, value)| [name, value]);
        let texts: Vec<_> = texts
            .map(|text| CString::new(text.as_str()).unwrap_or_default())
            .collect();
        let mut pointers: Vec<_> = texts.iter().map(|text| text.as_ptr()).collect();
        // librdkafka multiplies this by 1,000.
        let expiry = expires_at
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis();
        let expiry = expiry.min(i64::MAX as u128 / 1000) as i64;
        let mut error = [0; 256];
        // SAFETY: `Supply` holds a client only while it is alive. Every pointer outlives the call, which copies what it keeps.
        let code = unsafe {
            rd::rd_kafka_oauthbearer_set_token(
                self.0,
                token.as_ptr(),
                expiry,
                // Only for librdkafka's own logs: the broker takes the principal from the token.
                c"oncebox".as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                error.as_mut_ptr(),
                error.len(),
            )
        };
        (Code::from(code) == Code::NoError)
            .then_some(())
            .ok_or_else(refused)
    }

    /// The reason comes back as an error of the client.
    fn set_failure(&self, reason: &str) {
        let reason = CString::new(reason).unwrap_or_default();
        // SAFETY: as above.
        unsafe { rd::rd_kafka_oauthbearer_set_token_failure(self.0, reason.as_ptr()) };
    }
}

impl<C: ProducerContext + 'static> AnyClient for ThreadedProducer<C> {
    fn native(&self) -> Native {
        Native(self.client().native_ptr())
    }
}

impl<C: ConsumerContext> AnyClient for BaseConsumer<C> {
    fn native(&self) -> Native {
        Native(self.client().native_ptr())
    }
}

impl<C: ClientContext> AnyClient for AdminClient<C> {
    fn native(&self) -> Native {
        Native(self.inner().native_ptr())
    }
}
