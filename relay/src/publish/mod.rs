//! The Kafka side of a term: one producer, driven by blocking calls on a thread of its own.
//!
//! [`Publisher::publish`] is the protocol. The other files are its parts.

mod admin;
mod advice;
mod availability;
mod marker;
mod producer;
mod producer_settings;
mod publisher;
mod reader;
mod reports;
mod screen;
mod send;
mod topics;
mod trial;
mod verdicts;
mod worker;

pub(crate) use admin::Admin;
pub(crate) use marker::{MarkerTopic, read_marker};
pub(crate) use producer::Producer;
pub(crate) use producer_settings::Packing;
pub(crate) use publisher::Publisher;
pub(crate) use reader::Reader;
pub(crate) use topics::Lookup;
pub(crate) use worker::{Dismissal, Threads, Worker};
