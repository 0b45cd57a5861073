//! What the relay's lease says, and the state that follows from it.

use oncebox_inbox::store::Runner;
use serde::Serialize;

use super::pause_note;
use crate::{database::Database, error::Result, store::lease};

/// What the relay's lease says.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RelayStatus {
    /// The host and process that hold the lease.
    pub leader: Option<String>,
    /// How long it has been paused.
    pub paused_seconds: Option<f64>,
    /// Who paused it, if the history tells this role.
    pub paused_by: Option<String>,
    /// That operator's reason.
    pub pause_reason: Option<String>,
    /// Why the last leader could not publish, unless one has since.
    pub problem: Option<String>,
    /// The name of a relay that is given none.
    pub default_name: Option<String>,
    /// Whether a relay has tried to publish in the last minute.
    #[serde(skip)]
    pub(super) tried_lately: bool,
}

/// A pause is apart from these: it outlasts every relay.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RelayState<'a> {
    Working,
    Failing(&'a str),
    Absent,
}

impl RelayStatus {
    pub(crate) async fn read(database: &Database) -> Result<Self> {
        let Some(row) = database.rows(&lease::read(), &[]).await?.pop() else {
            return Ok(Self::default());
        };
        let (paused_by, pause_reason) =
            pause_note::read(database, None, row.named("paused_at")?).await?;
        Ok(Self {
            leader: row.named("leader")?,
            paused_seconds: row.named("paused_seconds")?,
            paused_by,
            pause_reason,
            problem: row.named("problem")?,
            default_name: row.named("default_name")?,
            tried_lately: row.named("tried_lately")?,
        })
    }

    /// A problem stays on record after its relay has died, and then says nothing of the present.
    pub(super) fn state(&self) -> RelayState<'_> {
        match (&self.problem, self.leader.is_some()) {
            (Some(problem), leads) if leads || self.tried_lately => RelayState::Failing(problem),
            (_, true) => RelayState::Working,
            (_, false) => RelayState::Absent,
        }
    }

    /// Why a pending event would not be published now, as a clause.
    pub(crate) fn hindrance(&self) -> Option<String> {
        let paused = self.paused_seconds.map(|_| "publishing is paused".into());
        let relay = match self.state() {
            RelayState::Working => None,
            RelayState::Failing(problem) => Some(format!("the relay cannot publish: {problem}")),
            RelayState::Absent => Some("no relay is running".into()),
        };
        let clauses = paused.into_iter().chain(relay);
        clauses.reduce(|paused, relay| format!("{paused} and {relay}"))
    }
}
