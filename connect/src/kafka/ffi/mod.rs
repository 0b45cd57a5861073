//! Every `unsafe` call into librdkafka, behind safe functions. rdkafka wraps none of these, or not well enough.
#![allow(unsafe_code)]

mod client;
mod epochs;
mod fetch_queue;
mod login;
mod message;
mod pause;
mod questions;
mod record;
mod topics;

pub use client::flush;
pub(super) use client::{add_brokers, raise_fatal_error};
pub use epochs::{leader_epochs, set_leader_epochs};
pub use fetch_queue::{FetchError, FetchQueue};
pub(super) use login::AnyClient;
pub use login::LoggedIn;
pub use message::{Explanation, explanation, last_header, original_time};
pub use pause::pause_before_assigning;
pub use questions::{End, ends, topic_settings};
pub use record::FetchedRecord;
pub(super) use topics::lacking_rights;
pub use topics::{Described, Right, Topic, describe_topics};
