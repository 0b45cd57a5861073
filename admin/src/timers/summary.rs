//! How many timers wait, and whether they are fired in time.

use oncebox_inbox::store::Runner;
use serde::Serialize;

use crate::{database::Database, error::Result, store::timers};

/// The timers that have not fired.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TimerStatus {
    /// How many there are, the overdue ones included.
    pub waiting: i64,
    /// Whether that number is Postgres's estimate.
    pub estimated: bool,
    /// How many have been due for more than five seconds, up to 100,000.
    pub overdue: i64,
    /// For how long the oldest of those has been due.
    pub overdue_seconds: Option<f64>,
}

impl TimerStatus {
    pub(crate) async fn read(database: &Database, fronts: Option<&str>) -> Result<Self> {
        let row = database.row(&timers::summary(), &[&fronts]).await?;
        let (counted, estimate): (i64, i64) = (row.named("counted")?, row.named("estimate")?);
        let estimated = counted == timers::MOST_COUNTED;
        Ok(Self {
            waiting: if estimated {
                estimate.max(counted)
            } else {
                counted
            },
            estimated,
            overdue: row.named("overdue")?,
            overdue_seconds: row.named("overdue_seconds")?,
        })
    }
}
