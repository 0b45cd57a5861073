//! The harness itself: every other test is only as good as the faults that it really causes.

mod clean_up;
mod demo;
mod kafka;
mod postgres;
mod proxy;
