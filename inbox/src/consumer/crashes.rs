//! Finding a message that kills the process, at no cost while nothing crashes.
//!
//! After two deaths without progress, a partition's handlers are *watched*: each leaves a mark in
//! Postgres while it runs. A message whose mark outlived a process runs alone from then on, which
//! clears its innocent neighbours. One whose marks pile up is set aside without being run.

use oncebox_driver::Param;

use super::engine::Engine;
use crate::{Error, message::Record};

/// Deaths during a message's handler, all but the first with no other handler running.
pub(super) const DEATHS_TO_SET_ASIDE: i32 = 3;

const READ: &str = "
    select unfinished from {schema}.inbox_attempts
    where (consumer, topic, partition, kafka_offset) = ($1, $2, $3, $4)";
/// A mark must outlive this process, not Postgres, so it need not wait for the disk.
const MARK: &str = "
    insert into {schema}.inbox_attempts (consumer, topic, partition, kafka_offset, unfinished)
    values ($1, $2, $3, $4, $5)
    on conflict (consumer, topic, partition, kafka_offset) do update set unfinished = $5, began_at = now()
    returning set_config('synchronous_commit', 'off', true)";
const CLEAR: &str = "
    delete from {schema}.inbox_attempts where (consumer, topic, partition, kafka_offset) = ($1, $2, $3, $4)
    returning set_config('synchronous_commit', 'off', true)";

impl Engine {
    /// How many processes ended while handling `record`.
    pub(super) async fn deaths(&self, record: &Record) -> Result<i32, Error> {
        let rows = self.store().statement(READ, &self.position(record)).await?;
        Ok(rows.first().map(|row| row.get(0)).transpose()?.unwrap_or(0))
    }

    /// Counts one more death in advance.
    pub(super) async fn mark(&self, record: &Record, deaths: i32) -> Result<(), Error> {
        let params = [&self.position(record)[..], &[Param::Int(Some(deaths + 1))]].concat();
        self.store().statement(MARK, &params).await.map(drop)
    }

    /// A mark that stays behind only has its message run alone, should it be read again.
    pub(super) async fn clear_mark(&self, record: &Record) {
        if let Err(error) = self.store().statement(CLEAR, &self.position(record)).await {
            self.report_outage(&error);
        }
    }

    fn position<'a>(&'a self, record: &'a Record) -> [Param<'a>; 4] {
        [
            self.records().consumer(),
            Param::Text(Some(&record.topic)),
            Param::Int(Some(record.partition)),
            Param::BigInt(Some(record.offset)),
        ]
    }
}
