//! The Kafka side of a term: one producer, driven by blocking calls on a thread of its own.

mod admin;
mod blame;
mod marker;
mod precedents;
mod producer;
mod publisher;
mod reader;
mod reports;
mod topics;
mod worker;

pub(crate) use admin::Admin;
pub(crate) use marker::{MarkerTopic, read_marker};
pub(crate) use precedents::Precedents;
pub(crate) use producer::{Packing, Producer};
pub(crate) use publisher::Publisher;
pub(crate) use reader::Reader;
pub(crate) use topics::Lookup;
pub(crate) use worker::{Dismissal, Threads, Worker};
