//! Forgetting ids whose retention has passed.

use oncebox_driver::Param;

use crate::{Error, Inbox, Pool, inbox::Store, telemetry};

/// Small enough that a claim which meets a row being deleted waits only milliseconds.
const BATCH_ROWS: i64 = 2000;

/// Ids expire by the clock of the partition that is furthest behind. Whatever the group may still
/// deliver was written after that time, so its earlier copies are still within their retention.
const HORIZON: &str = "
    select (date_part('epoch', least(now(), min(caught_up_at))) * 1000)::bigint,
           (array_agg(topic order by caught_up_at) filter (where caught_up_at < now() - interval '1 hour'))[1]
    from {schema}.inbox_offsets_of($1) where not forgotten";

const DELETE_BATCH: &str = "select ids, next_ms from {schema}.inbox_prune($1, $2, $3, $4)";

const DELETE_OLD_ATTEMPTS: &str = "select from {schema}.inbox_prune_attempts($1)";

const FORGET_TOPIC: &str = "
    update {schema}.inbox_offsets set forgotten = true
    where consumer = $1 and topic = $2 returning partition";

/// What [`Inbox::prune`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// How many ids were forgotten.
    pub ids: u64,
    /// A topic that the consumer has not caught up with for over an hour. Until it has, or until
    /// [`Inbox::forget_topic`], no further ids expire.
    pub held_back_by: Option<String>,
}

impl<P: Pool> Inbox<P> {
    /// Forgets this consumer's expired ids, in small transactions. A Kafka consumer does this by
    /// itself; others should call it now and then. Any number of callers may run at once.
    ///
    /// # Errors
    /// If Postgres fails. The batches before that stay deleted.
    pub async fn prune(&self) -> Result<Pruned, Error> {
        self.store().prune().await
    }

    /// Declares that this consumer no longer reads `topic`, so that pruning stops waiting for it.
    /// Returns whether it ever read it. A consumer that does read it takes this back.
    ///
    /// # Errors
    /// If Postgres fails.
    pub async fn forget_topic(&self, topic: &str) -> Result<bool, Error> {
        let params = [self.records.consumer(), Param::Text(Some(topic))];
        Ok(!self
            .store()
            .statement(FORGET_TOPIC, &params)
            .await?
            .is_empty())
    }
}

impl Store {
    pub(crate) async fn prune(&self) -> Result<Pruned, Error> {
        let consumer = self.records.consumer();
        self.statement(DELETE_OLD_ATTEMPTS, &[consumer]).await?;
        let horizon = self.statement(HORIZON, &[consumer]).await?.remove(0);
        let mut pruned = Pruned {
            ids: 0,
            held_back_by: horizon.get(1)?,
        };
        let (mut from, until) = (Some(0), horizon.get(0)?);
        while from.is_some() {
            let params = [
                consumer,
                Param::BigInt(from),
                Param::BigInt(until),
                Param::BigInt(Some(BATCH_ROWS)),
            ];
            let batch = self.statement(DELETE_BATCH, &params).await?.remove(0);
            let count = batch.get::<i64>(0)?;
            pruned.ids += count.unsigned_abs();
            telemetry::pruned(&self.records.name, count.unsigned_abs());
            from = batch.get::<Option<i64>>(1)?.filter(|_| count == BATCH_ROWS);
        }
        Ok(pruned)
    }
}
