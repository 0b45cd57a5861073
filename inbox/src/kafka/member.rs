//! What the member's threads and librdkafka's callbacks share.

use std::sync::{Arc, mpsc};

use oncebox_connect::kafka::{ReadError, Settings};
use parking_lot::Mutex;
use rdkafka::{
    ClientContext,
    client::DefaultClientContext,
    config::RDKafkaLogLevel,
    consumer::BaseConsumer,
    error::{KafkaError, RDKafkaErrorCode},
};
use tokio::runtime::Handle;

use super::{partition::Session, topic_ids::TopicIds};
use crate::{
    error::Error,
    runtime::{Context, Trouble},
};

pub(super) type Client = BaseConsumer<Member>;

pub(super) struct Member {
    pub(super) session: Arc<Session>,
    pub(super) settings: Arc<Settings>,
    pub(super) tokio: Handle,
    /// Held while committing, so that an older offset cannot land after a newer one.
    pub(super) committing: Mutex<()>,
    pub(super) topic_ids: TopicIds,
}

impl Member {
    /// Runs database work on Tokio and waits for it. Unlike `block_on`, this outlives Tokio's runtime.
    pub(super) fn wait_for<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Arc<Context>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel();
        let work = work(self.session.context.clone());
        self.tokio
            .spawn(async move { drop(sender.send(work.await)) });
        receiver
            .recv()
            .unwrap_or_else(|_| Err(Error::unavailable("the runtime has shut down")))
    }

    /// Stored with each commit, which tells ours from an operator's reset.
    pub(super) fn signature(&self) -> String {
        format!("oncebox {}", self.session.context.name())
    }
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match facility {
            // A broker that refuses connections causes twenty a second, and `error` reports that outage.
            "FAIL" => tracing::debug!(target: "librdkafka", "{facility}: {message}"),
            _ => DefaultClientContext.log(level, facility, message),
        }
    }

    /// `poll` returns the same error next, but without its reason.
    fn error(&self, error: KafkaError, reason: &str) {
        let code = ReadError::code(&error);
        // A refused token is renewed early.
        let context = self.settings.context();
        context.error(error, reason);
        // It knows whether the cause is a token source that is down.
        let cause = context
            .last_error()
            .filter(|_| code == RDKafkaErrorCode::Authentication);
        let reason = ReadError::explain(code, cause.as_deref().unwrap_or(reason));
        let error = Error::unavailable(format!("Kafka: {reason}"));
        let is_refused = ReadError::of(code) == ReadError::Refused;
        // Most refusals end this client. The others would show for good, since a member that is
        // then let in and given no partitions is never told so.
        if is_refused && !self.settings.is_classic() {
            return self.session.fail(error);
        }
        self.session.context.outages.report(&error);
        if is_refused {
            self.session.context.activity.note(Trouble::Refusal, error);
        }
    }
}
