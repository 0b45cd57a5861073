//! Reads the kept events, and which of them were replayed.

use oncebox_core::{Params, Row, headers, time::millis_of};
use oncebox_inbox::store::Runner;
use uuid::Uuid;

use crate::{database::Database, error::Result, store::kept};

/// A published event. Times are in milliseconds since 1970.
pub(super) struct Kept {
    /// Its place in the order of publishing.
    pub(super) number: i64,
    /// Its record's `id` header.
    pub(super) id: Option<Vec<u8>>,
    pub(super) key: Option<Vec<u8>>,
    /// Only if the application chose one.
    pub(super) partition: Option<i32>,
    pub(super) tombstone: bool,
    /// Its record was written no earlier than this.
    pub(super) staged_at: i64,
    pub(super) record_time: i64,
    pub(super) replays: i64,
}

impl Kept {
    fn from_row(row: &Row) -> Result<Self> {
        let stored = row.named::<Option<&[u8]>>("headers")?.unwrap_or_default();
        let staged_at = row.named("staged_at")?;
        Ok(Self {
            number: row.named("number")?,
            id: match headers::find(stored, headers::ID) {
                Some((_, id)) => id.map(Vec::from),
                None => Some(row.named::<Uuid>("id")?.to_string().into_bytes()),
            },
            key: row.named("key")?,
            partition: row.named("partition")?,
            tombstone: row.named("tombstone")?,
            staged_at: millis_of(staged_at).min(millis_of(row.named("published_at")?)),
            record_time: (row.named::<Option<_>>("record_time")?.map(millis_of))
                .or_else(|| headers::original_time(stored))
                .unwrap_or(millis_of(staged_at)),
            replays: row.named("replays")?,
        })
    }
}

pub(super) async fn last_number(database: &Database) -> Result<i64> {
    Ok(database.row(kept::LAST, &[]).await?.get(0)?)
}

/// Visits a topic's kept events up to number `last`, in the order of publishing.
pub(super) async fn for_each(
    database: &Database,
    topic: &str,
    last: i64,
    mut visit: impl FnMut(Kept),
) -> Result<()> {
    let mut after = 0i64;
    loop {
        let page = database.row(kept::PAGE_END, &[&after, &last]).await?;
        let Some(end) = page.get::<Option<i64>>(0)? else {
            return Ok(());
        };
        let params: Params = &[&topic, &after, &end];
        for row in database.rows(kept::PAGE, params).await? {
            visit(Kept::from_row(&row)?);
        }
        after = end;
    }
}
