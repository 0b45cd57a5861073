//! Least-privilege grants.

use oncebox_core::Schema;

use crate::Error;

/// A job that a database role can be allowed to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Stage events.
    Outbox,
    /// Process messages, and prune their ids.
    Inbox,
    /// Run the relay.
    Relay,
    /// Inspect and repair: `status`, `failed`, `pause`, `resume`, `replay` and `audit`.
    Operator,
}

/// SQL that gives `role` what it needs for one job, and no more.
///
/// # Errors
/// If `role` cannot be the name of a Postgres role.
pub fn grants(schema: &Schema, access: Access, role: &str) -> Result<String, Error> {
    if !(1..=63).contains(&role.len()) || role.contains(char::is_control) {
        return Err(Error::new(format!(
            "{role:?} cannot name a role: use 1 to 63 bytes, without control characters"
        )));
    }
    let own = match access {
        Access::Outbox => include_str!("../sql/grants/outbox.sql"),
        Access::Inbox => include_str!("../sql/grants/inbox.sql"),
        Access::Relay => include_str!("../sql/grants/relay.sql"),
        Access::Operator => include_str!("../sql/grants/operator.sql"),
    };
    let common = include_str!("../sql/grants/common.sql");
    let role = format!("\"{}\"", role.replace('"', "\"\""));
    Ok(schema
        .render(&[common, own].concat())
        .replace("{role}", &role))
}
