//! The steps in which a long call works, and what it tells its callback.

use serde::Serialize;

/// How many events, messages or timers an action changes in one step. Each step is one transaction,
/// so keep it short even if they are large.
pub(crate) const STEP: usize = 2000;

/// How far a call has come. The first report has `done` at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Progress {
    /// Offsets for a call that reads Kafka, and otherwise events or messages.
    pub done: u64,
    /// As counted at the start. `done` may end below or above it.
    pub total: u64,
}
