//! A consumer whose messages go to one handler for each topic and type.

mod builder;
mod table;
mod type_source;

pub use self::{builder::Routes, type_source::TypeSource};
