//! A gap. These types are also the JSON of `gaps list` and `status`.

use oncebox_core::Row;
use oncebox_inbox::store::gaps::review::Scope;
use serde::Serialize;

use crate::{database::Database, error::Result};

/// Offsets that a consumer never read, or cannot read.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Gap {
    /// Names it in a [`Filter`](crate::Filter).
    pub id: i64,
    /// The consumer that met it.
    pub consumer: String,
    /// The topic that it lies in.
    pub topic: String,
    /// Its partition there.
    pub partition: i32,
    /// How it came about.
    #[cfg_attr(feature = "console", schema(value_type = String))]
    pub cause: GapCause,
    /// Where it begins.
    pub first_offset: i64,
    /// The offset after the last, if that is known.
    pub end_offset: Option<i64>,
    /// Whether the consumer reads no further in this partition.
    pub stopped: bool,
    /// Since it was found.
    pub seconds: f64,
    /// Who acknowledged it or asked to skip it, and as which Postgres role.
    pub acknowledged_by: Option<String>,
    /// That operator's reason.
    pub reason: Option<String>,
}

/// Why a consumer did not read some offsets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, strum::AsRefStr, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum GapCause {
    /// They were deleted before they were read.
    Deleted,
    /// The log was truncated.
    Truncated,
    /// The topic was made anew.
    Recreated,
    /// The group's offset was moved past them.
    Skipped,
    /// Their records are damaged.
    Corrupt,
    /// A cause that a later release recorded.
    #[serde(untagged)]
    #[strum(default, transparent)]
    Other(String),
}

impl Gap {
    /// Its offsets in words, such as `10 to 24`.
    pub fn offsets(&self) -> String {
        let first = self.first_offset;
        match self.end_offset {
            None if self.stopped => format!("at {first}"),
            None => format!("from {first}, if any"),
            Some(end) if end - first == 1 => first.to_string(),
            Some(end) => format!("{first} to {}", end - 1),
        }
    }

    /// Its cause in words, and what an operator has decided.
    pub fn explanation(&self) -> String {
        let cause = match &self.cause {
            GapCause::Deleted => "deleted before they were read",
            GapCause::Truncated => "the log was truncated",
            GapCause::Recreated => "the topic was made anew",
            GapCause::Skipped => "the group's offset was moved past them",
            GapCause::Corrupt if self.stopped => "corrupt, and the partition is stopped",
            other => other.as_str(),
        };
        let done = match self.stopped {
            true => "a running consumer will skip them for",
            false => "acknowledged by",
        };
        match (&self.acknowledged_by, &self.reason) {
            (Some(who), Some(reason)) => format!("{cause}; {done} {who}: {reason}"),
            _ => cause.to_owned(),
        }
    }
}

impl GapCause {
    /// Its name in the table and in JSON.
    pub fn as_str(&self) -> &str {
        self.as_ref()
    }
}

/// Some gaps, and how many there are in all.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct GapList {
    /// Those that stop a partition, and then the newest.
    pub gaps: Vec<Gap>,
    /// How many there would be without the limit.
    #[serde(rename = "gap_count")]
    pub count: i64,
}

impl GapList {
    /// The open gaps in `scope`, or `all`.
    pub(crate) async fn read(
        database: &Database,
        scope: Scope<'_>,
        all: bool,
        limit: u32,
    ) -> Result<Self> {
        let rows = scope.list(database, all, limit).await?;
        Ok(Self {
            count: rows.first().map_or(Ok(0), |row| row.named("count"))?,
            gaps: rows.iter().map(gap).collect::<Result<_>>()?,
        })
    }
}

fn gap(row: &Row) -> Result<Gap> {
    Ok(Gap {
        id: row.named("id")?,
        consumer: row.named("consumer")?,
        topic: row.named("topic")?,
        partition: row.named("partition")?,
        cause: row.named::<&str>("cause")?.into(),
        first_offset: row.named("first_offset")?,
        end_offset: row.named("end_offset")?,
        stopped: row.named("stopped")?,
        seconds: row.named("seconds")?,
        acknowledged_by: row.named("acknowledged_by")?,
        reason: row.named("reason")?,
    })
}
