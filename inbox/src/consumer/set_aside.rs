//! The consumer's statements on the table of set-aside messages.

use std::{sync::Arc, time::Duration};

use oncebox_driver::Param;
use uuid::Uuid;

use super::{engine::Engine, id_source::position_of, offsets::Load};
use crate::{Error, Message, id::shortened, inbox::millis, message::Record, transaction::Tx};

const INSERT: &str = "
    insert into {schema}.inbox_set_aside
        (consumer, id, lane, holds, state, attempts,
         topic, partition, kafka_offset, message_time, key, payload, headers,
         handler_id, windowed, idempotency_key)
    values ($1, $2, $3, true, 'waiting', 0, $4, $5, $6, $7, $8, $9, $10,
            nullif($11, $2), $12, ($13)[1])
    returning seq";

const LOCK_IF_RUNNABLE: &str = "
    select where case when {schema}.inbox_enter($3, $4) then {schema}.inbox_lock_runnable($1, $2) end";

/// The lock on the token is for `AWAIT_ATTEMPT`.
const UPDATE: &str = "
    select {schema}.inbox_enter(null, null), pg_try_advisory_xact_lock_shared($7)
    from {schema}.inbox_change_set_aside($1, $2, $3, $4, $5, $6, $7, $8)";

const AWAIT_ATTEMPT: &str = "select from pg_advisory_xact_lock($1)";

const REMOVE: &str =
    "select {schema}.inbox_remove_set_aside($1, $2, $3), {schema}.inbox_enter(null, null)";

const REIDENTIFY: &str = "select from {schema}.inbox_reidentify($1, $2, $3, $4, $5)";

const RUNNABLE_LANES: &str = "select {schema}.inbox_runnable_lanes($1, $2, $3, $4, $5)";

const OLDEST_IN_LANE: &str = "
    select topic, partition, kafka_offset, message_time, key, payload, headers, seq, id, state, attempt_token
    from {schema}.inbox_oldest_in_lane($1, $2, $3, $4) order by seq";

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

/// One of a lane's oldest messages, which needs no operator.
pub(super) struct Oldest {
    pub(super) record: Arc<Record>,
    pub(super) row: AsideRow,
    /// Whether the consumer of an at-most-once attempt never reported back.
    pub(super) abandoned: bool,
    pub(super) token: Option<i64>,
}

/// A row's next state.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub(super) state: &'static str,
    pub(super) holds: bool,
    pub(super) attempts_made: i32,
    /// Names an at-most-once attempt.
    pub(super) token: Option<i64>,
    pub(super) busy_for: Option<Duration>,
    pub(super) error: &'a str,
}

impl Change<'_> {
    fn params(&self, seq: i64, own_row: bool) -> [Param<'_>; 8] {
        [
            Param::BigInt(Some(seq)),
            Param::Text(Some(self.state)),
            Param::Bool(self.holds),
            Param::Int(Some(self.attempts_made)),
            Param::BigInt(self.busy_for.map(millis)),
            Param::Bytes(Some(self.error.as_bytes())),
            Param::BigInt(self.token),
            Param::Bool(own_row),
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
        // No handler has seen a message without an id.
        let key: Option<Uuid> = message.consumer.as_ref().map(|_| message.idempotency_key());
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
            Param::Bytes(Some(message.id.as_bytes())),
            Param::Bool(message.windowed),
            Param::Uuids(key.as_slice()),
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

    /// Records the id under which `row` is claimed, and how the handler sees its message now.
    pub(super) async fn reidentify(
        &self,
        tx: &mut Tx<'_>,
        row: &AsideRow,
        claimed_as: &[u8],
        message: &Message,
    ) -> Result<(), Error> {
        let params = [
            Param::BigInt(Some(row.seq)),
            Param::Bytes(Some(claimed_as)),
            Param::Bytes(Some(message.id.as_bytes())),
            Param::Bool(message.windowed),
            Param::Uuid(message.idempotency_key()),
        ];
        self.query(tx, REIDENTIFY, &params).await.map(drop)
    }

    /// Changes a row that this transaction made or locked.
    pub(super) async fn change(
        &self,
        tx: &mut Tx<'_>,
        row: &AsideRow,
        change: Change<'_>,
    ) -> Result<(), Error> {
        self.query(tx, UPDATE, &change.params(row.seq, true))
            .await
            .map(drop)
    }

    /// Records how an at-most-once attempt ended, unless the row has moved on since.
    pub(super) async fn conclude(&self, row: &AsideRow, change: Change<'_>) -> Result<(), Error> {
        self.store()
            .statement(UPDATE, &change.params(row.seq, false))
            .await
            .map(drop)
    }

    /// Waits for the end of the transaction that recorded an at-most-once attempt. Its row is
    /// invisible while its commit waits for a standby.
    pub(super) async fn await_attempt(&self, token: Option<i64>) -> Result<(), Error> {
        self.store()
            .statement(AWAIT_ATTEMPT, &[Param::BigInt(token)])
            .await
            .map(drop)
    }

    /// Deletes handled messages' rows, in `tx` or else on its own. Returns how many there were.
    pub(super) async fn remove(
        &self,
        tx: Option<&mut Tx<'_>>,
        seqs: &[Option<i64>],
    ) -> Result<usize, Error> {
        let params = [
            self.records().consumer(),
            Param::BigInts(seqs),
            self.records().retention_ms(),
        ];
        let rows = match tx {
            Some(tx) => self.query(tx, REMOVE, &params).await?,
            None => self.store().statement(REMOVE, &params).await?,
        };
        Ok(rows[0].get::<i64>(0)? as usize)
    }

    pub(super) async fn runnable_lanes(
        &self,
        partitions: &[(Arc<str>, i32)],
        after: &[u8],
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
            Param::Bytes(Some(after)),
        ];
        let rows = self.store().statement(RUNNABLE_LANES, &params).await?;
        rows.iter().map(|row| Ok(row.get(0)?)).collect()
    }

    /// At least one message if any can run, whatever its size.
    pub(super) async fn oldest_in_lane(
        &self,
        lane: &[u8],
        limit: Load,
    ) -> Result<Vec<Oldest>, Error> {
        let bound = |limit: usize| Param::BigInt(Some(limit.try_into().unwrap_or(i64::MAX)));
        let params = [
            self.records().consumer(),
            Param::Bytes(Some(lane)),
            bound(limit.messages),
            bound(limit.bytes),
        ];
        let mut oldest = Vec::new();
        for row in self.store().statement(OLDEST_IN_LANE, &params).await? {
            oldest.push(Oldest {
                record: Arc::new(Record::from_row(&row)?),
                row: AsideRow {
                    seq: row.get(7)?,
                    id: row.get(8)?,
                },
                abandoned: row.get::<String>(9)? == "in_doubt",
                token: row.get(10)?,
            });
        }
        Ok(oldest)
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
