//! Where a consumer finds each message's id.

mod cloud_event;
mod json;
mod lookup;
mod source;
#[cfg(test)]
mod tests;

pub(crate) use self::lookup::NoId;
pub use source::{IdSource, InvalidIdSource};
