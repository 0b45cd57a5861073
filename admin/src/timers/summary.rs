//! How many timers wait, and whether they are fired in time.

use serde::Serialize;

use crate::{database::Database, error::Result};

/// A relay that keeps up fires a timer long before this.
pub(super) const OVERDUE: &str =
    "due_at < now() - interval '5 s' and scheduled_at < now() - interval '5 s'";
/// Counting more would slow `status` down.
const MOST_COUNTED: i64 = 100_000;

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
    pub(crate) async fn read(database: &Database) -> Result<Self> {
        let sql = format!(
            "select (select count(*) from (select from {{schema}}.outbox_timer limit {MOST_COUNTED}) counted),
                (select reltuples::bigint from pg_class where oid = '{{schema}}.outbox_timer'::regclass),
                count(*), date_part('epoch', now() - min(greatest(due_at, scheduled_at)))
            from (
                select due_at, scheduled_at from {{schema}}.outbox_timer where {OVERDUE}
                order by due_at, seq limit {MOST_COUNTED}
            ) overdue"
        );
        let row = database.query_one(&sql, &[]).await?;
        let (counted, estimate): (i64, i64) = (row.get(0)?, row.get(1)?);
        let estimated = counted == MOST_COUNTED;
        Ok(Self {
            waiting: if estimated {
                estimate.max(counted)
            } else {
                counted
            },
            estimated,
            overdue: row.get(2)?,
            overdue_seconds: row.get(3)?,
        })
    }
}
