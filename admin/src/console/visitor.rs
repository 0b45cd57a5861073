//! Who is asking, and what they may do.

use super::problem::{Problem, Result};

/// Someone who may read the console. By default they see no payloads, and may not act.
#[derive(Clone, Debug)]
#[must_use]
pub struct Visitor {
    pub(super) name: String,
    pub(super) sees_payloads: bool,
    pub(super) acts: bool,
}

/// On a request to a fleet's console, the name of the outbox that it is about.
#[derive(Clone)]
pub(super) struct InFleet(pub(super) String);

impl Visitor {
    /// The history records their actions under `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            sees_payloads: false,
            acts: false,
        }
    }

    /// Whether they may ask for messages' payloads and headers.
    pub fn may_see_payloads(mut self, may: bool) -> Self {
        self.sees_payloads = may;
        self
    }

    /// Whether they may pause, retry, discard and so on.
    pub fn may_act(mut self, may: bool) -> Self {
        self.acts = may;
        self
    }

    /// Refuses a request for payloads that this visitor may not see.
    pub(super) fn check_payloads(&self, are_wanted: bool) -> Result<()> {
        match are_wanted && !self.sees_payloads {
            true => Err(Problem::forbidden(
                "payloads are turned off for you: ask whoever runs this console",
            )),
            false => Ok(()),
        }
    }
}
