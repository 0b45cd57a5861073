//! Every metric that the inbox reports through the `metrics` facade.

use std::{sync::Arc, time::Duration};

use metrics::{counter, histogram};

use crate::error::ErrorKind;

const MESSAGES: &str = "oncebox_inbox_messages_total";
const ERRORS: &str = "oncebox_inbox_errors_total";

/// Prometheus sees no rise in a counter that first appears above zero.
pub(crate) fn start_at_zero(consumer: &Arc<str>, outcomes: impl IntoIterator<Item = &'static str>) {
    for outcome in outcomes {
        counter!(MESSAGES, "consumer" => consumer.clone(), "outcome" => outcome).increment(0);
    }
    for kind in ["handler", "rejected", "conflict", "unavailable", "setup"] {
        counter!(ERRORS, "consumer" => consumer.clone(), "kind" => kind).increment(0);
    }
    pruned(consumer, 0);
}

pub(crate) fn messages(consumer: &Arc<str>, outcome: &'static str, count: usize) {
    counter!(MESSAGES, "consumer" => consumer.clone(), "outcome" => outcome)
        .increment(count as u64);
}

pub(crate) fn failure(consumer: &Arc<str>, kind: ErrorKind) {
    let kind = match kind {
        ErrorKind::Handler => "handler",
        ErrorKind::Rejected | ErrorKind::IdReused | ErrorKind::Invalid | ErrorKind::SetAside => {
            "rejected"
        }
        ErrorKind::Conflict | ErrorKind::InProgress => "conflict",
        ErrorKind::Unavailable => "unavailable",
        ErrorKind::Setup => "setup",
    };
    counter!(ERRORS, "consumer" => consumer.clone(), "kind" => kind).increment(1);
}

/// `reason` is `unknown_type` or `tombstone`. These count as processed too.
pub(crate) fn skipped(consumer: &Arc<str>, topic: &Arc<str>, reason: &'static str) {
    counter!("oncebox_inbox_skipped_total", "consumer" => consumer.clone(), "topic" => topic.clone(), "reason" => reason)
        .increment(1);
}

pub(crate) fn handler_time(consumer: &Arc<str>, time: Duration) {
    histogram!("oncebox_inbox_handler_seconds", "consumer" => consumer.clone()).record(time);
}

pub(crate) fn pruned(consumer: &str, count: u64) {
    counter!("oncebox_inbox_pruned_total", "consumer" => consumer.to_owned()).increment(count);
}

pub(crate) fn lag(consumer: &Arc<str>, topic: &Arc<str>, partition: i32, offsets: i64) {
    metrics::gauge!(
        "oncebox_inbox_lag",
        "consumer" => consumer.clone(),
        "topic" => topic.clone(),
        "partition" => partition.to_string(),
    )
    .set(offsets.max(0) as f64);
}

pub(crate) fn lag_known(consumer: &Arc<str>, is_known: bool) {
    metrics::gauge!("oncebox_inbox_lag_known", "consumer" => consumer.clone())
        .set(u8::from(is_known));
}

pub(crate) fn oldest_unfinished(consumer: &Arc<str>, age: Duration) {
    metrics::gauge!("oncebox_inbox_oldest_unfinished_seconds", "consumer" => consumer.clone())
        .set(age);
}

/// `state` is `waiting`, `failed` or `in_doubt`.
pub(crate) fn set_aside(consumer: &Arc<str>, state: &'static str, count: i64) {
    metrics::gauge!("oncebox_inbox_set_aside", "consumer" => consumer.clone(), "state" => state)
        .set(count as f64);
}

/// Gaps that wait for an operator.
pub(crate) fn gaps(consumer: &Arc<str>, cause: &'static str, count: i64) {
    metrics::gauge!("oncebox_inbox_gaps", "consumer" => consumer.clone(), "cause" => cause)
        .set(count as f64);
}
