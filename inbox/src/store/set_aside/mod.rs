//! The table `inbox_set_aside`, and `inbox_discarded`, to which an operator can move its rows.

pub(crate) mod failed;
pub(crate) mod row;
pub(crate) mod waiting;
