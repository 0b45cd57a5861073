//! The actions, with what each takes and what the operator should know first.

use oncebox_inbox::store::history::Reason;

use crate::{
    error::{Error, Result},
    filter::Filter,
};

/// What to do to the rows that a [`Filter`] selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Stops publishing, or a consumer's handlers, also across restarts. It ends once that has taken
    /// effect, or after 40 seconds.
    Pause,
    /// Goes on after a pause.
    Resume,
    /// Has failures tried again.
    Retry,
    /// Gives failures up, and keeps copies. It needs a reason. The events that wait for a held topic
    /// go only if the topic is the one condition.
    Discard,
    /// Has a consumer handle messages once more. The same request [resumes](crate::Rerun::resumed)
    /// that rerun until it is [acknowledged](crate::Admin::acknowledge_rerun), so a caller that dies
    /// can safely ask again.
    Reprocess {
        /// Gives the handler new idempotency keys and event ids, so that everyone acts again.
        new_ids: bool,
        /// Gives only its events new ids, so that other consumers get a correction.
        new_event_ids: bool,
        /// Allows it for an at-most-once consumer, whose effects then happen a second time.
        repeat_effects: bool,
    },
    /// Ends a rerun's search, and takes back the messages that have not run.
    CancelRerun,
    /// Deletes timers, so that they are never published.
    CancelTimers,
    /// Moves timers to the outbox now.
    FireTimers,
    /// Takes gaps out of the status. It needs a reason.
    AcknowledgeGaps,
    /// Has partitions read again that are stopped at a corrupt record.
    RetryGaps,
    /// Gives up the corrupt batches at which partitions are stopped. It needs a reason.
    SkipGaps,
    /// Stages kept events again.
    Replay,
}

impl Action {
    /// A rerun that keeps all ids, and is refused for an at-most-once consumer.
    pub const REPROCESS: Self = Self::Reprocess {
        new_ids: false,
        new_event_ids: false,
        repeat_effects: false,
    };

    /// The command that does it, which is its name in the history.
    pub(crate) fn command(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Retry => "failed retry",
            Self::Discard => "failed discard",
            Self::Reprocess { .. } => "reprocess",
            Self::CancelRerun => "reprocess --cancel",
            Self::CancelTimers => "timers cancel",
            Self::FireTimers => "timers fire",
            Self::AcknowledgeGaps => "gaps ack",
            Self::RetryGaps => "gaps retry",
            Self::SkipGaps => "gaps skip",
            Self::Replay => "replay",
        }
    }

    pub(crate) fn conditions(self) -> &'static str {
        match self {
            Self::Pause | Self::Resume => "consumer",
            Self::Retry | Self::Discard => "consumer ids all topic key error cause since until",
            Self::Reprocess { .. } => "consumer all topic key id since until",
            Self::CancelRerun => "consumer id",
            Self::CancelTimers | Self::FireTimers => "ids topic key name overdue",
            Self::AcknowledgeGaps | Self::RetryGaps | Self::SkipGaps => "consumer ids topic",
            Self::Replay => "topic key since until",
        }
    }

    /// Its verb, what is said once it is done, and what the operator should know first.
    /// `{}` stands for what it acts on.
    pub(super) fn words(self, filter: &Filter) -> [&'static str; 3] {
        const RETRY_NOTE: &str =
            "The rest of each key follows in order. If the cause is still there, they fail again.";
        match (self, filter.consumer.is_some()) {
            (Self::Pause, false) => [
                "Pause",
                "Paused.",
                "Events and timers wait in Postgres until you resume, also across restarts.",
            ],
            (Self::Pause, true) => [
                "Pause",
                "Paused.",
                "Its messages wait in Kafka until you resume, also across restarts.",
            ],
            (Self::Resume, _) => [
                "Resume",
                "Resumed.",
                "It goes on where it stopped, in order.",
            ],
            (Self::Retry, false) => ["Retry", "The relay will try {} again.", RETRY_NOTE],
            (Self::Retry, true) => ["Retry", "The consumer will try {} again.", RETRY_NOTE],
            (Self::Discard, _) => [
                "Discard",
                "Discarded {}.",
                "A copy of each is kept, but it cannot be retried. The rest of each key goes on without it.",
            ],
            (Self::Reprocess { .. }, _) => [
                "Reprocess",
                "The consumer has been asked.",
                "The consumer runs them by itself, each in its key's order.",
            ],
            (Self::CancelRerun, _) => [
                "Cancel",
                "Cancelled, and took back {}.",
                "The messages that have run already, or are running, stay so.",
            ],
            (Self::CancelTimers, _) => [
                "Cancel",
                "Cancelled {}.",
                "Their events are never published, and no copy is kept.",
            ],
            (Self::FireTimers, _) => [
                "Fire",
                "Fired {}.",
                "Their events are published now, in the order of their due times.",
            ],
            (Self::AcknowledgeGaps, _) => [
                "Acknowledge",
                "Acknowledged {}.",
                "This brings no record back. The gap stays on record, and leaves the status.",
            ],
            (Self::RetryGaps, _) => [
                "Retry",
                "The consumer will retry {}.",
                "The consumer reads the damaged records again.",
            ],
            (Self::SkipGaps, _) => [
                "Skip",
                "The consumer will skip {}.",
                "The consumer gives up the damaged batch of records, and goes on behind it.",
            ],
            (Self::Replay, _) => [
                "Replay",
                "Staged {} again.",
                "They go out in their first order, with their ids and times, behind those that are pending.",
            ],
        }
    }

    /// Whatever is given up needs a reason, for the record.
    pub(crate) fn needs_reason(self) -> bool {
        matches!(self, Self::Discard | Self::AcknowledgeGaps | Self::SkipGaps)
    }

    /// The reason, if it needs one.
    pub(crate) fn reason(self, given: Option<&str>) -> Result<Option<Reason<'_>>> {
        let reason = || Reason::new(given.unwrap_or_default());
        let missing = |_| Error::invalid("this needs a reason: say why, in a few words");
        self.needs_reason()
            .then(reason)
            .transpose()
            .map_err(missing)
    }

    /// Refuses a filter that could select more than its author meant.
    pub(super) fn check(self, filter: &Filter) -> Result<()> {
        filter.allow(self.conditions())?;
        let mut others = filter.clone();
        let by_ids = others.ids.take().map(|ids| !ids.is_empty());
        let problem = match (by_ids, others.is_narrowed(), filter.all) {
            _ if filter.error.as_deref() == Some("") || filter.name.as_deref() == Some("") => {
                "the empty text is in every error and every name: give some text"
            }
            _ if matches!(self, Self::Pause | Self::Resume | Self::Reprocess { .. }) => {
                return Ok(());
            }
            (Some(true), false, false) | (None, true, false) | (None, false, true) => return Ok(()),
            (None | Some(false), false, false) => {
                "nothing is selected: choose some, or give a condition"
            }
            _ => "give only one of ids, conditions and all",
        };
        Err(Error::invalid(problem))
    }
}
