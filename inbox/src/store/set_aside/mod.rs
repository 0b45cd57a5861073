//! The table `inbox_set_aside`, and `inbox_discarded`, to which an operator can move its rows. Triggers
//! note each change for `inbox_tally`, from which a consumer learns its counts and its runnable lanes.
//!
//! A new column goes into the inserts in `waiting` and in the SQL function `inbox_queue_reruns`, and
//! into `SHARED` in `stored` if a discard keeps it.

pub mod failed;
pub mod queued;
pub(crate) mod row;
pub mod stored;
pub(crate) mod waiting;
