//! What each table tells `trace`.

/// Where a trace finds events in one table.
pub(crate) struct Traced {
    /// The event's `state`, since when (`at`), its `error`, a `detail`, and its own `time`.
    pub(crate) step: &'static str,
    /// `$7` is the time from which the trace looks.
    pub(crate) from: &'static str,
    pub(crate) newest_first: &'static str,
}
