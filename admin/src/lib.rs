//! Inspect and repair an inbox or an outbox, as typed calls.
