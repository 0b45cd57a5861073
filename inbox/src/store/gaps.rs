//! The table `inbox_gaps`: offsets that a consumer never read, or cannot read.

pub mod review;

use oncebox_core::{Params, Row};
use uuid::Uuid;

use self::review::STOPS;
use super::{
    handle::{SessionStore, Store},
    runner::Runner,
};
use crate::{error::Error, record::PartitionId, transaction::Tx};

/// A gap is found again after a crash or a rebalance, and may have grown by then.
const RECORD: &str = "
    with extended as (
        update {schema}.inbox_gaps
        set first_offset = least(first_offset, $6), end_offset = greatest(end_offset, $7)
        where (consumer, topic, partition, topic_id, cause) = ($1, $2, $3, $4, $5)
          and case cause when 'corrupt' then end_offset is null
              else acknowledged_at is null and (end_offset is null) = ($7 is null)
                  and first_offset <= coalesce($7, $6) and coalesce(end_offset, first_offset) >= $6 end
        returning 1
    )
    insert into {schema}.inbox_gaps (consumer, topic, partition, topic_id, cause, first_offset, end_offset)
    select $1, $2, $3, $4, $5, $6, $7 where not exists (select from extended)";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// By retention, or by a `DeleteRecords` request.
    Deleted,
    /// The log lost its end.
    Truncated,
    /// The topic was deleted and made anew.
    Recreated,
    /// Another client moved the group's offset forward.
    Skipped,
    Corrupt,
}

impl Cause {
    const ALL: [Self; 5] = [
        Self::Deleted,
        Self::Truncated,
        Self::Recreated,
        Self::Skipped,
        Self::Corrupt,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Truncated => "truncated",
            Self::Recreated => "recreated",
            Self::Skipped => "skipped",
            Self::Corrupt => "corrupt",
        }
    }
}

/// Offsets of one partition that the consumer has not read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gap {
    pub(crate) cause: Cause,
    pub(crate) first: i64,
    /// The offset after the last, if that is known.
    pub(crate) end: Option<i64>,
}

/// What an operator wants done about a stopped partition.
#[derive(PartialEq)]
pub(crate) enum StopAction {
    Wait,
    Retry,
    Skip,
}

pub(crate) async fn record(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    (topic, partition): (&str, i32),
    topic_id: Uuid,
    gap: Gap,
) -> Result<(), Error> {
    let params: Params = &[
        &store.consumer(),
        &topic,
        &partition,
        &topic_id,
        &gap.cause.name(),
        &gap.first,
        &gap.end,
    ];
    store.query(tx, RECORD, params).await.map(drop)
}

pub(crate) async fn stop_action(
    store: &Store,
    partition: &PartitionId,
) -> Result<StopAction, Error> {
    let rows = on_stop(store, "select acknowledged_at is not null", partition).await?;
    Ok(match rows.first().map(|row| row.get(0)).transpose()? {
        None => StopAction::Retry,
        Some(true) => StopAction::Skip,
        Some(false) => StopAction::Wait,
    })
}

pub(crate) async fn end_stop(store: &Store, partition: &PartitionId) -> Result<(), Error> {
    on_stop(store, "delete", partition).await.map(drop)
}

/// How many gaps of each cause wait for an operator.
pub(crate) async fn count_open(store: &Store) -> Result<[(&'static str, i64); 5], Error> {
    let open = review::count_open(store, Some(store.consumer())).await?;
    Ok(Cause::ALL.map(Cause::name).map(|cause| {
        let found = open.iter().find(|open| open.cause == cause);
        (cause, found.map_or(0, |open| open.count))
    }))
}

/// Runs `verb` on the gap that stops a partition.
async fn on_stop(
    store: &Store,
    verb: &str,
    (topic, partition): &PartitionId,
) -> Result<Vec<Row>, Error> {
    let sql = format!(
        "{verb} from {{schema}}.inbox_gaps where (consumer, topic, partition) = ($1, $2, $3) and {STOPS}"
    );
    let params: Params = &[&store.consumer(), &&**topic, partition];
    store.rows(&sql, params).await
}
