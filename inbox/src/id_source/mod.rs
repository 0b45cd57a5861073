//! Where a consumer finds each message's id.

mod cloud_event;
mod ids;
mod json;
mod lookup;
mod near;
mod source;
#[cfg(test)]
mod tests;

pub(crate) use self::{lookup::NoId, near::Sought};
pub use ids::{Bare, Ids};
pub use source::{IdSource, InvalidIdSource};
