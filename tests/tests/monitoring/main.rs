//! What other tools read from us: Prometheus, Grafana's queries, and the CloudEvents SDK.
//! Needs `prometheus` and `promtool`.

mod cloud_events;
mod metrics;
#[path = "../rig/mod.rs"]
mod rig;
