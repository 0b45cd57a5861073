//! Timers, fired by real relays.

mod commands;
mod crowds;
mod example;
mod firing;
mod races;
mod sql;
