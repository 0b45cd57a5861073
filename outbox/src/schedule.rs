//! Scheduling, cancelling and looking up timers.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use oncebox_core::{
    DatabaseError, Param, Params, Row, Transaction,
    lineage::{Lineage, TimerOrigin},
};
use uuid::Uuid;

use crate::{
    error::Error,
    outbox::{Outbox, check_call_size, column, headers, keys_to_lock},
    staged::Staged,
    timer::{Timer, is_name},
};

/// The filter runs once, before the first row. Whole seconds go apart, since a float holds them exactly.
const SCHEDULE: &str = "\
    select {schema}.outbox_put_timer(
        coalesce(to_timestamp(micros / 1000000) + micros % 1000000 * interval '1 us',
            statement_timestamp() + delay * interval '1 us'),
        id, partition, nullif(name, ''), topic, key, headers, payload, keep_first,
        delay is not null, is_first, keyless_time, message_id)
    from unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) with ordinality as timer (
        micros, delay, id, partition, name, topic, key, headers, payload, keep_first, is_first, keyless_time, message_id, position)
    where (select cardinality($14) = 0 or {schema}.lock_keys($14, $15))
    order by position";
const CANCEL: &str = "select {schema}.outbox_cancel_timer($1, $2, $3)";
const FIND: &str = "\
    select id, topic, key, payload, headers, date_part('epoch', date_trunc('second', due_at))::bigint,
        date_part('microseconds', due_at)::bigint % 1000000
    from {schema}.outbox_find_timer($1)";

/// A timer that has not fired yet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scheduled {
    /// When it fires.
    pub due_at: SystemTime,
    /// What it will publish.
    pub event: Staged,
}

impl Outbox {
    /// Sets a timer, in one round trip. Once `tx` has committed, the relay publishes its event at
    /// its time, unless it is cancelled or replaced.
    ///
    /// Returns the id of the event that will be published: with [`Timer::keep_first`], that can be
    /// an earlier timer's. A handler that runs again for `oncebox reprocess` leaves the timers of later
    /// messages as they are, and sets none that it has set before.
    ///
    /// # Errors
    /// [`Error::kind`] tells whether the transaction can go on.
    pub async fn schedule(&self, tx: impl Transaction, timer: Timer) -> Result<Uuid, Error> {
        let ids = self.schedule_all(tx, [timer]).await?;
        Ok(ids.into_iter().next().unwrap_or_default())
    }

    /// Sets timers in this order, in one round trip, and returns their ids.
    ///
    /// # Errors
    /// If any timer is refused, or together they exceed 256 MiB, none is set.
    pub fn schedule_all(
        &self,
        tx: impl Transaction,
        timers: impl IntoIterator<Item = Timer>,
    ) -> impl Future<Output = Result<Vec<Uuid>, Error>> {
        // Collected first, for the same reason as in `stage_all`.
        self.put(tx, timers.into_iter().collect())
    }

    /// Cancels the timer of this name. `true` means that it will never be published, once `tx` has
    /// committed. `false` means that it has fired, or that there was none.
    ///
    /// Above read committed it sees only the timers in the transaction's snapshot, and fails with a
    /// serialization error if the timer has fired since.
    ///
    /// # Errors
    /// If the statement fails, and the transaction with it.
    pub async fn cancel(&self, mut tx: impl Transaction, name: &str) -> Result<bool, Error> {
        let cancel = async {
            let mut origin = TimerOrigin::default();
            if let Some(lineage) = Lineage::of(&tx.connection()) {
                origin = lineage.cancel(self.schema.name(), name);
                lineage.note_timers(tx.connection()).await?;
            }
            let more: Params = &[&origin.is_first, &origin.keyless_time];
            let row = self.by_name(tx, CANCEL, name, more).await?;
            row.map_or(Ok(false), |row| row.get(0))
        };
        let cancelled = cancel
            .await
            .map_err(|error| Error::database("cancel the timer", error))?;
        metrics::counter!("oncebox_outbox_timers_cancelled_total").increment(cancelled.into());
        Ok(cancelled)
    }

    /// The timer of this name, if `tx` sees one that has not fired. It takes no lock, so the timer
    /// can fire right afterwards.
    ///
    /// # Errors
    /// If the statement fails, and the transaction with it.
    pub async fn scheduled(
        &self,
        tx: impl Transaction,
        name: &str,
    ) -> Result<Option<Scheduled>, Error> {
        let find = async {
            let row = self.by_name(tx, FIND, name, &[]).await?;
            row.as_ref().map(Scheduled::from_row).transpose()
        };
        find.await
            .map_err(|error| Error::database("look up the timer", error))
    }

    async fn put(
        &self,
        mut tx: impl Transaction,
        mut timers: Vec<Timer>,
    ) -> Result<Vec<Uuid>, Error> {
        let (mut origins, lineage) = (Vec::new(), Lineage::of(&tx.connection()));
        for Timer { event, name, .. } in &mut timers {
            let origin = match &lineage {
                Some(lineage) => lineage.timer(&event.as_child(&self.schema), name.as_deref()),
                None => TimerOrigin::default(),
            };
            event.id = origin.id.or(event.id);
            origins.push(origin);
        }
        let complete = |timer: &mut Timer| timer.complete(self.max_event_bytes);
        let ids = timers
            .iter_mut()
            .map(complete)
            .collect::<Result<Vec<_>, _>>()?;
        let names = column(&timers, |timer| timer.name.as_deref().unwrap_or_default());
        let events = column(&timers, |timer| &timer.event);
        check_call_size(
            events.iter().copied(),
            names.iter().map(|name| name.len()).sum(),
        )?;
        if timers.is_empty() {
            return Ok(ids);
        }
        let failed = |error| Error::database("schedule the timer", error);
        if let Some(lineage) = lineage {
            lineage.note_timers(tx.connection()).await.map_err(failed)?;
        }
        let (locked_topics, locked_keys) = keys_to_lock(events.iter().copied());
        let params: Params = &[
            &column(&timers, |timer| timer.due.time_micros()),
            &column(&timers, |timer| timer.due.delay_micros()),
            &ids,
            &column(&events, |event| event.partition),
            &names,
            &column(&events, |event| event.topic.as_str()),
            &column(&events, |event| event.key.as_deref()),
            &column(&events, |event| headers(event)),
            &column(&events, |event| event.payload.as_deref()),
            &column(&timers, |timer| timer.keep_first),
            &column(&origins, |origin| origin.is_first),
            &column(&origins, |origin| origin.keyless_time),
            &column(&origins, |origin| origin.message_id.unwrap_or_default()),
            &locked_topics,
            &locked_keys,
        ];
        let rows = tx.connection().query(&self.schema, SCHEDULE, params).await;
        let standing = rows.and_then(|rows| rows.iter().map(|row| row.get(0)).collect());
        let standing: Vec<Uuid> = standing.map_err(failed)?;
        let set = ids
            .iter()
            .zip(&standing)
            .filter(|(ours, standing)| ours == standing);
        metrics::counter!("oncebox_outbox_timers_scheduled_total").increment(set.count() as u64);
        Ok(standing)
    }

    async fn by_name(
        &self,
        mut tx: impl Transaction,
        sql: &str,
        name: &str,
        more: Params<'_>,
    ) -> Result<Option<Row>, DatabaseError> {
        // No timer has such a name, and Postgres would fail the transaction for a NUL.
        if !is_name(name) {
            return Ok(None);
        }
        let params = [&[&name as &dyn Param], more].concat();
        Ok(tx
            .connection()
            .query(&self.schema, sql, &params)
            .await?
            .pop())
    }
}

impl Scheduled {
    fn from_row(row: &Row) -> Result<Self, DatabaseError> {
        let (seconds, micros) = (row.get::<i64>(5)?, row.get::<i64>(6)?);
        let from_epoch = Duration::from_secs(seconds.unsigned_abs());
        let whole_second = match seconds.is_negative() {
            true => UNIX_EPOCH.checked_sub(from_epoch),
            false => UNIX_EPOCH.checked_add(from_epoch),
        };
        Ok(Self {
            due_at: whole_second.unwrap_or(UNIX_EPOCH)
                + Duration::from_micros(micros.unsigned_abs()),
            event: Staged::from_row(row)?,
        })
    }
}
