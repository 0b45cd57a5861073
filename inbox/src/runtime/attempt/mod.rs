//! One try at some messages: it finds their ids, claims them, and runs the handler.

pub(super) mod at_most_once;
pub(super) mod claim;
pub(super) mod give_up;
pub(super) mod handler;
pub(super) mod run;
pub(super) mod shared;
