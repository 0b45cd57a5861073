//! What an instance tells operators, and what they ask of it.

pub(super) mod activity;
pub(super) mod doubtful_copies;
pub(super) mod health;
pub(super) mod outages;
pub(super) mod pause;
pub(super) mod reporter;
pub(super) mod state;
pub(super) mod tally;
