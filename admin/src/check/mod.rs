//! Tries what a relay or a service will need, and changes nothing.

mod grants;
mod kafka;
pub(crate) mod options;
mod postgres;
mod replicas;
pub(crate) mod report;
mod row_security;
pub(crate) mod run;
mod transactions;
