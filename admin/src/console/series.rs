//! The last quarter of an hour, as the charts show it.

use std::{
    collections::VecDeque,
    time::{Duration, SystemTime},
};

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    consumers::status::{ConsumerState, ConsumerStatus},
    status::Status,
    text::as_time,
    traffic::Traffic,
};

const KEPT: Duration = Duration::from_secs(15 * 60);
/// A consumer that was renamed is gone for good, and must not keep the sum unknown for ever.
const RETIRED_AFTER: Duration = Duration::from_secs(3600);
/// Postgres publishes its counters in bursts, so a rate over less would jump about.
const RATE_PERIOD: Duration = Duration::from_secs(6);

/// The figures of one sample.
#[derive(Clone, Serialize, ToSchema)]
pub(super) struct Point {
    /// When it was taken.
    #[serde(serialize_with = "as_time")]
    #[schema(value_type = String, format = DateTime)]
    pub(super) at: SystemTime,
    /// Events a second that entered the outbox, those that rolled back included.
    pub(super) staged_per_second: Option<f64>,
    /// Events a second that left it, discarded ones included.
    pub(super) published_per_second: Option<f64>,
    /// The events in the outbox.
    pub(super) pending: i64,
    /// The age of the oldest of those.
    pub(super) oldest_event_seconds: f64,
    /// The age of the oldest message that a consumer has not finished. It is unknown whenever the lag is.
    pub(super) oldest_message_seconds: Option<f64>,
    /// The offsets that all consumers together have yet to finish, if that is known of each.
    pub(super) lag: Option<i64>,
    #[serde(skip)]
    traffic: Traffic,
}

/// Oldest first.
#[derive(Clone, Default)]
pub(super) struct Series(pub(super) VecDeque<Point>);

impl Series {
    pub(super) fn add(&mut self, at: SystemTime, traffic: Traffic, status: &Status) {
        let age = |point: &Point| at.duration_since(point.at).unwrap_or(Duration::MAX);
        self.0.retain(|point| age(point) <= KEPT);
        let earlier = self
            .0
            .iter()
            .rfind(|point| age(point) >= RATE_PERIOD)
            .or(self.0.front());
        // A counter that has gone back was reset.
        let rate = |counter: fn(&Traffic) -> i64| {
            let events = counter(&traffic) - counter(&earlier?.traffic);
            (events >= 0).then_some(events as f64 / age(earlier?).as_secs_f64().max(1.0))
        };
        let (topics, consumers) = (status.pending.iter(), status.consumers.iter());
        let is_recent = |since: SystemTime| since + RETIRED_AFTER > at;
        let in_use = |one: &&ConsumerStatus| {
            one.state != ConsumerState::Gone || one.since.is_some_and(is_recent)
        };
        let lags = consumers.clone().filter(in_use).map(|one| one.lag);
        let none = status.consumers.is_empty().then_some(0);
        let lag = lags.reduce(|a, b| Some(a? + b?)).unwrap_or(none);
        let ages = consumers.filter_map(|one| one.oldest_seconds);
        self.0.push_back(Point {
            at,
            staged_per_second: rate(|traffic| traffic.entered),
            published_per_second: rate(|traffic| traffic.left),
            pending: status.backlog().0,
            oldest_event_seconds: topics
                .filter_map(|topic| topic.oldest_seconds)
                .fold(0.0, f64::max),
            oldest_message_seconds: lag.map(|_| ages.fold(0.0, f64::max)),
            lag,
            traffic,
        });
    }
}
