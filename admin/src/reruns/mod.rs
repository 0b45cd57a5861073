//! Having a consumer handle messages once more. The consumer finds and runs them; this asks and watches.

pub(crate) mod cancel;
pub(crate) mod dry_run;
mod notes;
pub(crate) mod request;
pub(crate) mod status;
