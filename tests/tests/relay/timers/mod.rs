//! Timers, fired by real relays.

mod commands;
mod crowds;
mod firing;
mod races;
mod sql;
