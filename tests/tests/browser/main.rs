//! The console in real Chromium, with the results checked in Postgres and Kafka.

mod actions;
mod chromium;
mod confirming;
mod live;
#[path = "../rig/mod.rs"]
mod rig;
#[path = "../console/scene.rs"]
mod scene;
mod screens;
#[path = "../../src/bin/inbox-service/script.rs"]
#[expect(dead_code, reason = "no batch handler runs here")]
mod script;
mod searching;
mod text;
mod widths;
