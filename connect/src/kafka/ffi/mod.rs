//! Every `unsafe` call into librdkafka, behind safe functions. rdkafka wraps none of these, or not well enough.
#![allow(unsafe_code)]

mod client;
mod message;
mod rights;

pub use client::flush;
pub(super) use client::{add_brokers, raise_fatal_error, set_token};
pub use message::{explanation_address, last_header};
pub use rights::Right;
pub(super) use rights::lacking_rights;
