//! The Kafka side of a term: one producer, driven by blocking calls on a thread of its own.
//!
//! [`Publisher::publish`] is the protocol. The other files are its parts.

mod advice;
mod availability;
mod clocks;
mod delivery_reports;
mod diagnose;
mod findings;
mod hanging;
mod marker;
mod memory;
mod one_by_one;
mod producer;
mod producer_settings;
mod publisher;
mod records;
mod topics;
mod transaction;
mod worker;

pub(crate) use hanging::{Suspect, Verdict, abort_on};
pub(crate) use marker::{Marker, read_marker};
pub(crate) use memory::Memory;
pub(crate) use producer::Producer;
pub(crate) use producer_settings::Packing;
pub(crate) use publisher::Publisher;
pub(crate) use worker::{Guard, Threads, Worker};
