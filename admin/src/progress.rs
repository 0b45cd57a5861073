//! What a long call tells its callback.

use serde::Serialize;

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
