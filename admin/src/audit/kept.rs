//! The audit's statements: kept events, and which of them were replayed.

use oncebox_core::{Params, Row, headers};
use uuid::Uuid;

use crate::{database::Database, error::Result, text::millis};

const LAST: &str = "select coalesce(max(number), 0) from {schema}.outbox_published";

/// Pages by number alone, so that no statement's cost depends on how rare the topic is.
const PAGE_END: &str = "
    select max(number) from (
        select number from {schema}.outbox_published where number > $1 and number <= $2 order by number limit 5000
    ) as page";

const PAGE: &str = "
    select number, id, headers, key, partition, payload is null, staged_at, record_time, published_at, (
        select count(*) from {schema}.outbox_replay as replay
        where kept.number <= last_number
            and (replay.topic is null or replay.topic = kept.topic) and (replay.key is null or replay.key = kept.key)
            and (since is null or published_at >= since) and (until is null or published_at < until))
    from {schema}.outbox_published as kept where topic = $1 and number > $2 and number <= $3 order by number";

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
        let stored = row.get::<Option<&[u8]>>(2)?.unwrap_or_default();
        let copied = headers::decode(stored)
            .flatten()
            .filter(|(name, _)| *name == headers::ID.as_bytes());
        let staged_at = row.get(6)?;
        Ok(Self {
            number: row.get(0)?,
            id: match copied.last() {
                Some((_, id)) => id.map(Vec::from),
                None => Some(row.get::<Uuid>(1)?.to_string().into_bytes()),
            },
            key: row.get(3)?,
            partition: row.get(4)?,
            tombstone: row.get(5)?,
            staged_at: millis(staged_at).min(millis(row.get(8)?)),
            record_time: (row.get::<Option<_>>(7)?.map(millis))
                .or_else(|| headers::original_time(stored))
                .unwrap_or(millis(staged_at)),
            replays: row.get(9)?,
        })
    }
}

pub(super) async fn last_number(database: &Database) -> Result<i64> {
    Ok(database.query_one(LAST, &[]).await?.get(0)?)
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
        let page = database.query_one(PAGE_END, &[&after, &last]).await?;
        let Some(end) = page.get::<Option<i64>>(0)? else {
            return Ok(());
        };
        let params: Params = &[&topic, &after, &end];
        for row in database.query(PAGE, params).await? {
            visit(Kept::from_row(&row)?);
        }
        after = end;
    }
}
