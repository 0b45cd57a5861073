//! The test kit, typed events and routing, and the example shop.

mod agreement;
mod databases;
mod events;
mod hostile;
mod notes;
#[path = "../rig/mod.rs"]
mod rig;
mod routing;
mod settling;
mod shop;
mod time;
