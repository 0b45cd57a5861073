//! The consumer's statements on the table of set-aside messages.

use std::{sync::Arc, time::Duration};

use oncebox_driver::Param;

use super::{engine::Engine, id_source::position_of};
use crate::{Error, Message, id::shortened, inbox::millis, message::Record, transaction::Tx};

const INSERT: &str = "
    insert into {schema}.inbox_set_aside
        (consumer, id, lane, holds, state, attempts,
         topic, partition, kafka_offset, message_time, key, payload, headers)
    values ($1, $2, $3, true, 'waiting', 0, $4, $5, $6, $7, $8, $9, $10)
    returning seq";

/// Skipping a locked row is safe only because the rows behind it fail the test for being oldest.
const LOCK_IF_RUNNABLE: &str = "
    select from {schema}.inbox_set_aside as aside
    where consumer = $1 and seq = $2 and state = 'waiting'
      and seq = (select seq from {schema}.inbox_set_aside
                 where consumer = $1 and lane >= aside.lane and holds order by lane, seq limit 1)
      and {schema}.inbox_enter($3, $4)
    for update skip locked";

/// `$7`, if given, is the number of attempts that the row must have: it tells one attempt in doubt
/// from the next. Text that the database's encoding lacks must not make setting aside fail.
const UPDATE: &str = "
    update {schema}.inbox_set_aside
    set state = $2, holds = $3, attempts = attempts + $4,
        busy_until = coalesce(now() + $5 * interval '1 ms', '-infinity'),
        error = case getdatabaseencoding() when 'UTF8' then convert_from($6, 'UTF8') else encode($6, 'escape') end
    where seq = $1 and ($7 is null or (state = 'in_doubt' and attempts = $7))
    returning attempts, {schema}.inbox_enter(null, null)";

/// Retention runs from when a message is handled, however long it was set aside.
const REMOVE: &str = "
    with removed as (delete from {schema}.inbox_set_aside where seq = $2 returning id)
    update {schema}.inbox set expires_at = greatest(expires_at, now() + $3 * interval '1 ms')
    where consumer = $1 and id = (select id from removed)
    returning {schema}.inbox_enter(null, null)";

const REIDENTIFY: &str = "update {schema}.inbox_set_aside set id = $2 where seq = $1";

/// Jumps from lane to lane in the index, so the cost does not grow with the messages that wait.
const RUNNABLE_LANES: &str = "
    with recursive oldest as (
        (select lane, state, busy_until, topic, partition from {schema}.inbox_set_aside
         where consumer = $1 and holds order by lane, seq limit 1)
        union all
        select following.* from oldest, lateral (
            select lane, state, busy_until, topic, partition from {schema}.inbox_set_aside
            where consumer = $1 and holds and lane > oldest.lane order by lane, seq limit 1
        ) as following
    )
    select lane from oldest
    where state <> 'failed' and busy_until < now() and (topic, partition) in (select * from unnest($2, $3))
    limit $4";

/// With `lane =`, the planner may walk the primary key past every older row of other lanes.
const OLDEST_IN_LANE: &str = "
    select topic, partition, kafka_offset, message_time, key, payload, headers, seq, id, state, attempts
    from {schema}.inbox_set_aside
    where seq = (select seq from {schema}.inbox_set_aside
                 where consumer = $1 and lane >= $2 and holds order by lane, seq limit 1)
      and lane = $2 and state <> 'failed' and busy_until < now()";

const COUNT: &str = "
    select count(*) filter (where state = 'waiting'), count(*) filter (where state = 'failed'),
           count(*) filter (where state = 'in_doubt' and busy_until < now())
    from {schema}.inbox_set_aside where consumer = $1";

/// The row of a message that is set aside.
#[derive(Clone)]
pub(super) struct AsideRow {
    pub(super) seq: i64,
    /// The stored id under which it is claimed.
    pub(super) id: Vec<u8>,
}

/// The oldest message of a lane, which needs no operator.
pub(super) struct Oldest {
    pub(super) record: Arc<Record>,
    pub(super) row: AsideRow,
    /// The number of an at-most-once attempt whose consumer never reported back.
    pub(super) abandoned_attempt: Option<i32>,
}

/// A row's next state.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub(super) state: &'static str,
    pub(super) holds: bool,
    pub(super) attempts_made: u32,
    pub(super) busy_for: Option<Duration>,
    pub(super) error: &'a str,
}

impl Change<'_> {
    fn params(&self, seq: i64, attempt: Option<i32>) -> [Param<'_>; 7] {
        [
            Param::BigInt(Some(seq)),
            Param::Text(Some(self.state)),
            Param::Bool(self.holds),
            Param::Int(Some(self.attempts_made.min(1 << 20) as i32)),
            Param::BigInt(self.busy_for.map(millis)),
            Param::Bytes(Some(self.error.as_bytes())),
            Param::Int(attempt),
        ]
    }
}

/// What orders a record among those that are set aside. Topic names hold neither separator.
pub(super) fn lane_of(record: &Record) -> Vec<u8> {
    let lane = match &record.key {
        Some(key) => [record.topic.as_bytes(), b":", key].concat(),
        None => position_of(record).as_bytes().to_vec(),
    };
    if let std::borrow::Cow::Owned(short) = shortened(&lane) {
        short
    } else {
        lane
    }
}

impl Engine {
    /// Stores a claimed message behind the others of its lane.
    pub(super) async fn insert_waiting(
        &self,
        tx: &mut Tx<'_>,
        message: &Message,
    ) -> Result<AsideRow, Error> {
        let record = &*message.record;
        let (id, lane) = (message.id.stored().into_owned(), lane_of(record));
        let params = [
            self.records().consumer(),
            Param::Bytes(Some(&id)),
            Param::Bytes(Some(&lane)),
            Param::Text(Some(&record.topic)),
            Param::Int(Some(record.partition)),
            Param::BigInt(Some(record.offset)),
            Param::BigInt(record.time),
            Param::Bytes(record.key.as_deref()),
            Param::Bytes(record.payload.as_deref()),
            Param::Bytes(Some(&record.headers)),
        ];
        let seq = self.query(tx, INSERT, &params).await?.remove(0).get(0)?;
        Ok(AsideRow { seq, id })
    }

    /// Whether `row` is still its lane's oldest and waiting, and nobody else is running it.
    pub(super) async fn lock_if_runnable(
        &self,
        tx: &mut Tx<'_>,
        row: &AsideRow,
    ) -> Result<bool, Error> {
        let params = [
            self.records().consumer(),
            Param::BigInt(Some(row.seq)),
            self.server(),
            self.timeout_ms(),
        ];
        Ok(!self.query(tx, LOCK_IF_RUNNABLE, &params).await?.is_empty())
    }

    pub(super) async fn reidentify(
        &self,
        tx: &mut Tx<'_>,
        row: &AsideRow,
        id: &[u8],
    ) -> Result<(), Error> {
        self.query(
            tx,
            REIDENTIFY,
            &[Param::BigInt(Some(row.seq)), Param::Bytes(Some(id))],
        )
        .await
        .map(drop)
    }

    /// Changes a row that this transaction made or locked. Returns its number of attempts.
    pub(super) async fn change(
        &self,
        tx: &mut Tx<'_>,
        row: &AsideRow,
        change: Change<'_>,
    ) -> Result<i32, Error> {
        Ok(self
            .query(tx, UPDATE, &change.params(row.seq, None))
            .await?
            .remove(0)
            .get(0)?)
    }

    /// Records how an at-most-once attempt ended, unless the row has moved on since.
    pub(super) async fn conclude(
        &self,
        row: &AsideRow,
        attempt: i32,
        change: Change<'_>,
    ) -> Result<(), Error> {
        self.store()
            .statement(UPDATE, &change.params(row.seq, Some(attempt)))
            .await
            .map(drop)
    }

    /// Deletes a handled message's row, in `tx` or else on its own.
    pub(super) async fn remove(
        &self,
        tx: Option<&mut Tx<'_>>,
        row: &AsideRow,
    ) -> Result<(), Error> {
        let params = [
            self.records().consumer(),
            Param::BigInt(Some(row.seq)),
            self.records().retention_ms(),
        ];
        match tx {
            Some(tx) => self.query(tx, REMOVE, &params).await.map(drop),
            None => self.store().statement(REMOVE, &params).await.map(drop),
        }
    }

    pub(super) async fn runnable_lanes(
        &self,
        partitions: &[(Arc<str>, i32)],
        limit: usize,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let (topics, numbers): (Vec<&str>, Vec<_>) =
            partitions.iter().map(|(t, p)| (&**t, Some(*p))).unzip();
        let limit = Param::BigInt(Some(limit as i64));
        let params = [
            self.records().consumer(),
            Param::Texts(&topics),
            Param::Ints(&numbers),
            limit,
        ];
        let rows = self.store().statement(RUNNABLE_LANES, &params).await?;
        rows.iter().map(|row| Ok(row.get(0)?)).collect()
    }

    pub(super) async fn oldest_in_lane(&self, lane: &[u8]) -> Result<Option<Oldest>, Error> {
        let params = [self.records().consumer(), Param::Bytes(Some(lane))];
        let Some(row) = self.store().statement(OLDEST_IN_LANE, &params).await?.pop() else {
            return Ok(None);
        };
        Ok(Some(Oldest {
            record: Arc::new(Record::from_row(&row)?),
            row: AsideRow {
                seq: row.get(7)?,
                id: row.get(8)?,
            },
            abandoned_attempt: (row.get::<String>(9)? == "in_doubt").then_some(row.get(10)?),
        }))
    }

    pub(super) async fn report_set_aside(&self) -> Result<(), Error> {
        let counts = self
            .store()
            .statement(COUNT, &[self.records().consumer()])
            .await?
            .remove(0);
        for (column, state) in ["waiting", "failed", "in_doubt"].into_iter().enumerate() {
            crate::telemetry::set_aside(&self.records().name, state, counts.get(column)?);
        }
        Ok(())
    }
}
