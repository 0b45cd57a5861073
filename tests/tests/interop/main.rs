//! oncebox beside the Java world's real programs. It takes minutes, so it has its own command:
//! `cargo test --workspace --test interop`.

mod debezium;
mod handover;
#[path = "../rig/mod.rs"]
mod rig;
mod same_record;
mod streams;
