//! What each process of the system under test is to be.

use std::path::PathBuf;

pub(crate) const ROLE_VARIABLE: &str = "ONCEBOX_CHAOS_ROLE";

/// What this program is when the chaos run starts it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// The real `oncebox` command.
    Relay,
    Service,
    ServiceWithoutInbox,
}

impl Role {
    pub(crate) fn of_this_process() -> Option<Self> {
        let name = std::env::var(ROLE_VARIABLE).ok()?;
        let mut roles = [Self::Relay, Self::Service, Self::ServiceWithoutInbox].into_iter();
        roles.find(|role| format!("{role:?}") == name)
    }
}

/// A node that is yet to be started.
pub(crate) struct Plan {
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    pub(crate) program: PathBuf,
    /// What runs in its place until it is upgraded.
    pub(crate) release: Option<PathBuf>,
    pub(crate) arguments: Vec<&'static str>,
    pub(crate) is_pooled: bool,
}
