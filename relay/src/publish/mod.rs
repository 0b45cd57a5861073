//! The Kafka side of a term: one producer, driven by blocking calls on a thread of its own.
//!
//! [`Publisher::publish`] is the protocol. The other files are its parts.

mod advice;
mod availability;
mod marker;
mod producer;
mod producer_settings;
mod publisher;
mod reports;
mod screen;
mod send;
mod topics;
mod trial;
mod verdicts;
mod worker;

pub(crate) use marker::read_marker;
pub(crate) use producer::Producer;
pub(crate) use producer_settings::Packing;
pub(crate) use publisher::Publisher;
pub(crate) use worker::{Threads, Worker};
