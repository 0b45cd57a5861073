//! The console over plain HTTP: its guards, its API, and what an action takes. The test program
//! `browser` drives its pages.

mod api;
mod counting;
mod guards;
mod logins;
mod mounted;
mod outages;
mod outcomes;
mod problems;
mod promise;
#[path = "../rig/mod.rs"]
mod rig;
mod scene;
#[path = "../../src/bin/inbox-service/script.rs"]
#[expect(dead_code, reason = "no batch handler runs here")]
mod script;
mod web;
