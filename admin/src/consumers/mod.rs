//! How the consumers are doing, from what their instances report.

pub(crate) mod hindrance;
pub(crate) mod names;
pub(crate) mod read;
pub(crate) mod settings;
pub(crate) mod status;
