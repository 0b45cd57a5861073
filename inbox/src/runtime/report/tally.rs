//! Counts and announces what became of messages.

use std::sync::Arc;

use tracing::error;

use crate::{
    message::Message,
    record::Record,
    runtime::{context::Context, queue::job::Step},
    store::{identity, ids::Verdict},
    telemetry,
};

/// What a committed transaction did with its messages.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) processed: usize,
    pub(crate) duplicates: usize,
    /// Those of the duplicates that were only too old for a window to tell.
    pub(crate) below_floor: usize,
    /// Those of the duplicates whose key was not the first copy's.
    pub(crate) other_keys: Vec<Arc<Record>>,
    pub(crate) held: usize,
    pub(crate) failed: usize,
    pub(crate) in_doubt: usize,
}

impl Tally {
    /// Counts a verdict if it drops its message, and says whether it does.
    pub(crate) fn drops(&mut self, verdict: Verdict, message: &Message) -> bool {
        let dropped = !matches!(verdict, Verdict::New | Verdict::Held);
        if verdict == Verdict::OtherKey {
            self.other_keys.push(message.record.clone());
        }
        self.duplicates += usize::from(dropped);
        self.below_floor += usize::from(verdict == Verdict::BelowFloor);
        dropped
    }

    /// Counts it once its transaction has committed.
    pub(crate) async fn report(self, context: &Context) -> Step {
        if let Some(last) = self.other_keys.last() {
            let count = identity::count_other_keys(&context.store, self.other_keys.len(), last);
            if let Err(error) = Box::pin(count).await {
                context.outages.report(&error);
            }
        }
        context.activity.note_finished();
        let mut step = Step::Gone;
        for (outcome, count) in self.outcomes().into_iter().filter(|(_, count)| *count > 0) {
            telemetry::messages(context.name(), outcome, count);
            step = Step::Done;
        }
        step
    }

    /// The values of the label `outcome` in metrics.
    pub(crate) fn outcome_names() -> [&'static str; 7] {
        Self::default().outcomes().map(|(name, _)| name)
    }

    fn outcomes(&self) -> [(&'static str, usize); 7] {
        [
            ("processed", self.processed),
            (
                "duplicate",
                self.duplicates - self.below_floor - self.other_keys.len(),
            ),
            ("other_key", self.other_keys.len()),
            ("below_floor", self.below_floor),
            ("held", self.held),
            ("failed", self.failed),
            ("in_doubt", self.in_doubt),
        ]
    }
}

pub(crate) fn announce_set_aside(context: &Context, record: &Record, error: &str) {
    let (consumer, topic) = (context.name(), &record.topic);
    let (partition, offset) = (record.partition, record.offset);
    let command = context.command(&format!("failed list --consumer {consumer}"));
    error!(%consumer, %topic, partition, offset, %error, "a message is set aside; see `{command}`");
}
