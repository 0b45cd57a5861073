//! Reads and changes the table of gaps.

use oncebox_core::{Params, Row};

use super::gap::{Gap, GapCause, GapList};
use crate::{database::Database, error::Result};

macro_rules! stopped {
    () => {
        " (cause = 'corrupt' and end_offset is null) "
    };
}

/// The rows that parameters 1 to 3 select.
macro_rules! selected {
    () => {
        " ($1 is null or consumer = $1) and ($2 is null or topic = $2)
          and (cardinality($3) = 0 or id = any($3)) "
    };
}

/// Stopped partitions come first, so that no limit hides one.
const LIST: &str = concat!(
    "select id, consumer, topic, partition, cause, first_offset, end_offset,
        date_part('epoch', now() - found_at), acknowledged_by, reason, count(*) over (),",
    stopped!(),
    "as stopped from {schema}.inbox_gaps where",
    selected!(),
    "and ($4 or acknowledged_at is null or",
    stopped!(),
    ") order by stopped desc, id desc limit $5"
);

const ACKNOWLEDGE: &str = concat!(
    "update {schema}.inbox_gaps set acknowledged_at = now(), acknowledged_by = session_user, reason = $5
     where",
    selected!(),
    "and acknowledged_at is null and",
    stopped!(),
    "= $4 returning {schema}.inbox_enter(null, null)"
);

/// The consumer reads a stopped partition again once its row is gone.
const RETRY: &str = concat!(
    "delete from {schema}.inbox_gaps where",
    selected!(),
    "and",
    stopped!(),
    "returning {schema}.inbox_enter(null, null)"
);

/// Which rows a statement acts on. Each condition narrows it.
#[derive(Default)]
pub(crate) struct Scope<'a> {
    pub(super) consumer: Option<&'a str>,
    pub(super) topic: Option<&'a str>,
    /// Empty for any.
    pub(super) ids: &'a [i64],
}

impl Scope<'_> {
    /// Those that wait for an operator or stop a partition; with `all`, the others too.
    pub(crate) async fn list(&self, database: &Database, all: bool, limit: u32) -> Result<GapList> {
        let limit = i64::from(limit);
        let more: Params = &[&all, &limit];
        let rows = self.query(database, LIST, more).await?;
        Ok(GapList {
            count: rows.first().map_or(Ok(0), |row| row.get(10))?,
            gaps: rows.iter().map(gap).collect::<Result<_>>()?,
        })
    }

    /// Acknowledges the gaps that are `stopped`, or those that are not. Returns how many.
    pub(super) async fn acknowledge(
        &self,
        database: &Database,
        stopped: bool,
        reason: &str,
    ) -> Result<u64> {
        let more: Params = &[&stopped, &reason];
        Ok(self.query(database, ACKNOWLEDGE, more).await?.len() as u64)
    }

    pub(super) async fn retry(&self, database: &Database) -> Result<u64> {
        Ok(self.query(database, RETRY, &[]).await?.len() as u64)
    }

    async fn query(&self, database: &Database, sql: &str, more: Params<'_>) -> Result<Vec<Row>> {
        let selected: Params = &[&self.consumer, &self.topic, &self.ids];
        database.query(sql, &[selected, more].concat()).await
    }
}

fn gap(row: &Row) -> Result<Gap> {
    Ok(Gap {
        id: row.get(0)?,
        consumer: row.get(1)?,
        topic: row.get(2)?,
        partition: row.get(3)?,
        cause: GapCause::from_stored(row.get(4)?),
        first_offset: row.get(5)?,
        end_offset: row.get(6)?,
        seconds: row.get(7)?,
        acknowledged_by: row.get(8)?,
        reason: row.get(9)?,
        stopped: row.get(11)?,
    })
}
