//! Recipes to copy, each with its test. The Python and Java files beside them are run by the test program `recipes`.

pub mod diesel;
pub mod protobuf;
pub mod sea_orm;
#[cfg(test)]
mod tests;
