//! The consumer's statements on the table of gaps.

use oncebox_driver::Param;
use tracing::error;
use uuid::Uuid;

use super::{
    continuity::{Cause, Gap},
    engine::Engine,
};
use crate::{Error, telemetry, transaction::Tx};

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

const READ_STOP: &str = "
    select acknowledged_at is not null from {schema}.inbox_gaps
    where (consumer, topic, partition) = ($1, $2, $3) and cause = 'corrupt' and end_offset is null";

const END_STOP: &str = "
    delete from {schema}.inbox_gaps
    where (consumer, topic, partition) = ($1, $2, $3) and cause = 'corrupt' and end_offset is null";

const COUNT_OPEN: &str = "
    select cause, count(*) from {schema}.inbox_gaps
    where consumer = $1 and (acknowledged_at is null or cause = 'corrupt' and end_offset is null)
    group by cause";

/// What an operator wants done about a stopped partition.
#[derive(PartialEq)]
pub(super) enum Order {
    Wait,
    Retry,
    Skip,
}

impl Engine {
    pub(super) async fn record_gap(
        &self,
        tx: &mut Tx<'_>,
        (topic, partition): (&str, i32),
        topic_id: Uuid,
        gap: Gap,
    ) -> Result<(), Error> {
        let params = [
            self.records().consumer(),
            Param::Text(Some(topic)),
            Param::Int(Some(partition)),
            Param::Uuid(topic_id),
            Param::Text(Some(gap.cause.name())),
            Param::BigInt(Some(gap.first)),
            Param::BigInt(gap.end),
        ];
        self.query(tx, RECORD, &params).await.map(drop)
    }

    pub(super) fn announce_gap(&self, topic: &str, partition: i32, gap: Gap) {
        let what = match (gap.cause, gap.end) {
            (Cause::Deleted, _) => "Kafka has deleted offsets that this consumer never read",
            (Cause::Truncated, _) => {
                "Kafka has truncated the partition, and what this consumer had not read is gone"
            }
            (Cause::Recreated, _) => {
                "the topic was made anew, and what this consumer had not read of the earlier one is gone"
            }
            (Cause::Skipped, _) => "another client has moved the group past unread offsets",
            (Cause::Corrupt, None) => "the partition is stopped at a corrupt record",
            (Cause::Corrupt, Some(_)) => "corrupt records are skipped, as an operator asked",
        };
        let (consumer, offset, end) = (&self.records().name, gap.first, gap.end);
        let command = self.records().schema.command("gaps list");
        error!(%consumer, %topic, partition, offset, end, "{what}; see `{command}`");
    }

    pub(super) async fn order_for_stop(&self, topic: &str, partition: i32) -> Result<Order, Error> {
        let params = self.of_partition(topic, partition);
        let rows = self.store().statement(READ_STOP, &params).await?;
        Ok(match rows.first().map(|row| row.get(0)).transpose()? {
            None => Order::Retry,
            Some(true) => Order::Skip,
            Some(false) => Order::Wait,
        })
    }

    pub(super) async fn end_stop(&self, topic: &str, partition: i32) -> Result<(), Error> {
        let params = self.of_partition(topic, partition);
        self.store().statement(END_STOP, &params).await.map(drop)
    }

    pub(super) async fn report_gaps(&self) -> Result<(), Error> {
        let params = [self.records().consumer()];
        let mut counts = Cause::ALL.map(|cause| (cause.name(), 0));
        for row in self.store().statement(COUNT_OPEN, &params).await? {
            let cause: String = row.get(0)?;
            if let Some((_, count)) = counts.iter_mut().find(|(name, _)| *name == cause) {
                *count = row.get(1)?;
            }
        }
        for (cause, count) in counts {
            telemetry::gaps(&self.records().name, cause, count);
        }
        Ok(())
    }

    fn of_partition<'a>(&'a self, topic: &'a str, partition: i32) -> [Param<'a>; 3] {
        [
            self.records().consumer(),
            Param::Text(Some(topic)),
            Param::Int(Some(partition)),
        ]
    }
}
