//! Reads and changes the table of gaps. [`Gap`] is also the JSON of `gaps list` and `status`.

use anyhow::Result;
use serde::Serialize;
use tokio_postgres::{Row, types::Type};

use crate::cli::connection::Database;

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

/// Offsets that a consumer never read, or cannot read.
#[derive(Serialize)]
pub(in crate::cli) struct Gap {
    pub(super) id: i64,
    pub(super) consumer: String,
    pub(super) topic: String,
    pub(super) partition: i32,
    /// `deleted`, `truncated`, `recreated`, `skipped` or `corrupt`.
    pub(super) cause: String,
    pub(super) first_offset: i64,
    /// The offset after the last, if that is known.
    pub(super) end_offset: Option<i64>,
    /// Whether the consumer reads no further in this partition.
    pub(super) stopped: bool,
    /// Since it was found.
    pub(super) seconds: f64,
    pub(super) acknowledged_by: Option<String>,
    pub(super) reason: Option<String>,
}

/// The newest gaps, and how many there are in all.
#[derive(Serialize)]
pub(in crate::cli) struct Listed {
    pub(in crate::cli) gaps: Vec<Gap>,
    #[serde(rename = "gap_count")]
    pub(in crate::cli) count: i64,
}

/// Each condition narrows it.
#[derive(Default)]
pub(in crate::cli) struct Selection {
    pub(super) consumer: Option<String>,
    pub(super) topic: Option<String>,
    /// Empty for any.
    pub(super) ids: Vec<i64>,
}

impl Selection {
    /// Those that wait for an operator or stop a partition; with `all`, the others too.
    pub(in crate::cli) async fn list(
        &self,
        database: &Database,
        all: bool,
        limit: u32,
    ) -> Result<Listed> {
        let limit = i64::from(limit);
        let more: &[Param<'_>] = &[(&all, Type::BOOL), (&limit, Type::INT8)];
        let rows = self.query(database, LIST, more).await?;
        Ok(Listed {
            count: rows.first().map_or(Ok(0), |row| row.try_get(10))?,
            gaps: rows.iter().map(gap).collect::<Result<_>>()?,
        })
    }

    /// Acknowledges the gaps that are `stopped`, or those that are not. Returns how many.
    pub(super) async fn acknowledge(
        &self,
        database: &Database,
        stopped: bool,
        reason: &str,
    ) -> Result<usize> {
        let more: &[Param<'_>] = &[(&stopped, Type::BOOL), (&reason, Type::TEXT)];
        Ok(self.query(database, ACKNOWLEDGE, more).await?.len())
    }

    pub(super) async fn retry(&self, database: &Database) -> Result<usize> {
        Ok(self.query(database, RETRY, &[]).await?.len())
    }

    async fn query(&self, database: &Database, sql: &str, more: &[Param<'_>]) -> Result<Vec<Row>> {
        let selected: &[Param<'_>] = &[
            (&self.consumer, Type::TEXT),
            (&self.topic, Type::TEXT),
            (&self.ids, Type::INT8_ARRAY),
        ];
        database.query(sql, &[selected, more].concat()).await
    }
}

type Param<'a> = (&'a (dyn tokio_postgres::types::ToSql + Sync), Type);

fn gap(row: &Row) -> Result<Gap> {
    Ok(Gap {
        id: row.try_get(0)?,
        consumer: row.try_get(1)?,
        topic: row.try_get(2)?,
        partition: row.try_get(3)?,
        cause: row.try_get(4)?,
        first_offset: row.try_get(5)?,
        end_offset: row.try_get(6)?,
        seconds: row.try_get(7)?,
        acknowledged_by: row.try_get(8)?,
        reason: row.try_get(9)?,
        stopped: row.try_get(11)?,
    })
}
