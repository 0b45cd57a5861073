//! The relay's counters and histograms. A gauge is set beside the state that it shows.

use std::time::Duration;

use metrics::{Counter, Label, counter, histogram};

use crate::{config::Config, fault::Fault};

const PUBLISHED: &str = "oncebox_relay_published_total";
const PUBLISHED_BYTES: &str = "oncebox_relay_published_bytes_total";
const TIMERS_FIRED: &str = "oncebox_relay_timers_fired_total";

/// Prometheus sees no rise in a counter that first appears above zero.
pub(crate) fn start_at_zero(config: &Config) {
    for name in [PUBLISHED, PUBLISHED_BYTES, TIMERS_FIRED] {
        counter!(name, config.labels.iter()).increment(0);
    }
    for cause in Fault::CAUSES {
        recoveries(config, cause).increment(0);
    }
}

pub(crate) fn published(config: &Config, events: u64, bytes: u64, latency: Duration) {
    let labels = &config.labels;
    counter!(PUBLISHED, labels.iter()).increment(events);
    counter!(PUBLISHED_BYTES, labels.iter()).increment(bytes);
    histogram!("oncebox_relay_publish_latency_seconds", labels.iter()).record(latency);
}

pub(crate) fn timers_fired(config: &Config, timers: u64, late_seconds: Option<f64>) {
    counter!(TIMERS_FIRED, config.labels.iter()).increment(timers);
    if let Some(late) = late_seconds {
        histogram!("oncebox_relay_timer_lateness_seconds", config.labels.iter())
            .record(late.max(0.0));
    }
}

pub(crate) fn recovery(config: &Config, fault: &Fault) {
    recoveries(config, fault.cause()).increment(1);
}

fn recoveries(config: &Config, cause: &'static str) -> Counter {
    let mut labels = config.labels.clone();
    labels.push(Label::new("cause", cause));
    counter!("oncebox_relay_recoveries_total", labels)
}
