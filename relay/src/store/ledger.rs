//! The lease, and the statements that run under its stamp, one at a time.

use std::pin::pin;

use tokio::time::Instant;
use tokio_postgres::{Row, types::Type};
use uuid::Uuid;

use super::{Params, Store, column};
use crate::{
    Error,
    fault::{Fault, Holds},
};

const TAKE: &str = "select default_name, paused_at is not null, problem is not null
    from {schema}.relay_take($1, $2, $3 * interval '1 s', $4)";
const NOTE_PROBLEM: &str = "update {schema}.relay_lease set problem = $2 where holder = $1";
const RELEASE: &str = "update {schema}.relay_lease
    set stamp = gen_random_uuid(), holder = null, holder_label = null, expires_at = null where holder = $1";
const RECORDED_BATCHES: &str =
    "select token, marker_name from {schema}.relay_batch order by number";
const HELD_TOPICS: &str = "select topic from {schema}.outbox_held_topic";

const RENEW: &str = "select {schema}.relay_restamp($1, $2)";
const CLAIM: &str =
    "select * from {schema}.relay_claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";
const SETTLE: &str = "select {schema}.relay_settle($1, $2, $3, $4, $5)";
const HOLD: &str = "select {schema}.relay_hold($1, $2, $3, $4, $5, $6, $7)";
const RELEASE_TOPICS: &str = "select {schema}.relay_release_topics($1, $2, $3)";

/// One run of one relay.
pub(crate) struct Identity {
    id: Uuid,
    /// For `oncebox status`.
    label: String,
}

impl Identity {
    pub(crate) fn new() -> Self {
        let host = gethostname::gethostname();
        Self {
            id: Uuid::new_v4(),
            label: format!("{} (pid {})", host.to_string_lossy(), std::process::id()),
        }
    }
}

/// What the lease row said when it was taken.
pub(crate) struct Lease {
    pub(crate) default_name: String,
    pub(crate) paused: bool,
    pub(crate) has_problem: bool,
    stamp: Uuid,
}

impl Store {
    /// Takes or confirms the lease. `None` while another relay holds it.
    pub(crate) async fn take_lease(&self, me: &Identity) -> Result<Option<Lease>, Error> {
        let (seconds, stamp) = (self.config.lease.as_secs_f64(), Uuid::new_v4());
        let params: Params = &[
            (&me.id, Type::UUID),
            (&me.label, Type::TEXT),
            (&seconds, Type::FLOAT8),
            (&stamp, Type::UUID),
        ];
        let lease = |row: &Row| {
            Ok(Lease {
                default_name: column(row, 0)?,
                paused: column(row, 1)?,
                has_problem: column(row, 2)?,
                stamp,
            })
        };
        self.query(TAKE, params)
            .await?
            .first()
            .map(lease)
            .transpose()
    }

    /// Tells `oncebox status` why the leader is not publishing.
    pub(crate) async fn note_problem(
        &self,
        me: &Identity,
        problem: Option<&str>,
    ) -> Result<(), Error> {
        self.query(
            NOTE_PROBLEM,
            &[(&me.id, Type::UUID), (&problem, Type::TEXT)],
        )
        .await
        .map(drop)
    }

    pub(crate) async fn release_lease(&self, me: &Identity) -> Result<(), Error> {
        self.query(RELEASE, &[(&me.id, Type::UUID)]).await.map(drop)
    }

    /// Each recorded batch's token and marker name, oldest first.
    pub(crate) async fn recorded_batches(&self) -> Result<Vec<(Uuid, Option<String>)>, Error> {
        let rows = self.query(RECORDED_BATCHES, &[]).await?;
        rows.iter()
            .map(|row| Ok((column(row, 0)?, column(row, 1)?)))
            .collect()
    }

    pub(crate) async fn held_topics(&self) -> Result<Vec<String>, Error> {
        self.query(HELD_TOPICS, &[])
            .await?
            .iter()
            .map(|row| column(row, 0))
            .collect()
    }
}

/// Where the next poll may start. The default starts at the lowest row.
#[derive(Default)]
pub(crate) struct Hint {
    next_seq: i64,
    snapshot: Option<String>,
}

pub(crate) struct ClaimRequest<'a> {
    pub(crate) marker_name: Option<&'a str>,
    pub(crate) unsettled: &'a [Uuid],
    pub(crate) last_seq: i64,
    pub(crate) max_examined: u32,
    pub(crate) max_events: u32,
}

/// The result of one poll. A batch was recorded under `token` if `events` is not 0.
pub(crate) struct Claim {
    pub(crate) token: Uuid,
    pub(super) marker: Vec<Uuid>,
    pub(crate) events: usize,
    /// Rows looked at, held ones included.
    pub(crate) examined: u32,
    /// Whether the limit on events or bytes left rows behind.
    pub(crate) cut_short: bool,
}

/// The right to change the outbox, for as long as the stamp matches.
pub(crate) struct Ledger<'a> {
    store: &'a Store,
    stamp: Uuid,
    renewed: Instant,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(store: &'a Store, lease: &Lease) -> Self {
        Self {
            store,
            stamp: lease.stamp,
            renewed: Instant::now(),
        }
    }

    /// Early enough to miss two renewals and still hold the lease.
    pub(crate) fn renewal_due(&self) -> Instant {
        self.renewed + self.store.config.lease / 4
    }

    pub(crate) async fn renew(&mut self) -> Result<(), Fault> {
        self.write(RENEW, &[]).await
    }

    /// Keeps the lease while waiting for `work`.
    pub(crate) async fn renewing<T>(
        &mut self,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let mut work = pin!(work);
        loop {
            match tokio::time::timeout_at(self.renewal_due(), &mut work).await {
                Ok(result) => return result,
                Err(_) => self.renew().await?,
            }
        }
    }

    pub(crate) async fn claim(
        &mut self,
        hint: &mut Hint,
        request: ClaimRequest<'_>,
    ) -> Result<Claim, Fault> {
        let token = Uuid::new_v4();
        let params: Params = &[
            (&token, Type::UUID),
            (&request.marker_name, Type::TEXT),
            (&request.unsettled, Type::UUID_ARRAY),
            (&hint.next_seq, Type::INT8),
            (&hint.snapshot, Type::TEXT),
            (&request.last_seq, Type::INT8),
            (&(request.max_examined as i32), Type::INT4),
            (&(request.max_events as i32), Type::INT4),
            (&(self.store.config.batch_bytes as i64), Type::INT8),
        ];
        let (row, new_stamp) = self.stamped(CLAIM, params).await?;
        let examined = column::<i32>(&row, 1)? as u32;
        if examined > 0 {
            self.adopt(new_stamp);
        }
        *hint = Hint {
            next_seq: column(&row, 4)?,
            snapshot: column(&row, 5)?,
        };
        Ok(Claim {
            token,
            marker: [request.unsettled, &[token]].concat(),
            events: column::<i32>(&row, 2)? as usize,
            examined,
            cut_short: column(&row, 3)?,
        })
    }

    /// Deletes the events of `published` batches. Those of `abandoned` ones stay, to be sent again.
    pub(crate) async fn settle(
        &mut self,
        published: &[Uuid],
        abandoned: &[Uuid],
    ) -> Result<(), Fault> {
        let keep = self.store.config.keep_published.is_some();
        let params: Params = &[
            (&published, Type::UUID_ARRAY),
            (&abandoned, Type::UUID_ARRAY),
            (&keep, Type::BOOL),
        ];
        self.write(SETTLE, params).await
    }

    pub(crate) async fn hold(&mut self, holds: &Holds) -> Result<(), Fault> {
        let (seqs, ids, event_errors): (Vec<_>, Vec<_>, Vec<_>) = holds
            .events
            .iter()
            .map(|event| (event.seq, event.id, &event.error))
            .collect();
        let (topics, topic_errors): (Vec<_>, Vec<_>) = holds
            .topics
            .iter()
            .map(|held| (&held.topic, &held.error))
            .unzip();
        let params: Params = &[
            (&seqs, Type::INT8_ARRAY),
            (&ids, Type::UUID_ARRAY),
            (&event_errors, Type::TEXT_ARRAY),
            (&topics, Type::TEXT_ARRAY),
            (&topic_errors, Type::TEXT_ARRAY),
        ];
        self.write(HOLD, params).await
    }

    /// Ends holds, and so drops the hint: it has passed over their rows.
    pub(crate) async fn release_topics(
        &mut self,
        hint: &mut Hint,
        topics: &[String],
    ) -> Result<(), Fault> {
        *hint = Hint::default();
        self.write(RELEASE_TOPICS, &[(&topics, Type::TEXT_ARRAY)])
            .await
    }

    async fn write(&mut self, sql: &str, params: Params<'_>) -> Result<(), Fault> {
        let (_, new_stamp) = self.stamped(sql, params).await?;
        self.adopt(new_stamp);
        Ok(())
    }

    /// Runs a statement that takes the old and a new stamp first, and returns first whether the old matched.
    async fn stamped(&self, sql: &str, params: Params<'_>) -> Result<(Row, Uuid), Fault> {
        let new_stamp = Uuid::new_v4();
        let stamps: Params = &[(&self.stamp, Type::UUID), (&new_stamp, Type::UUID)];
        match self
            .store
            .query(sql, &[stamps, params].concat())
            .await?
            .pop()
        {
            Some(row) if column(&row, 0)? => Ok((row, new_stamp)),
            _ => Err(Fault::Outdated),
        }
    }

    fn adopt(&mut self, stamp: Uuid) {
        self.stamp = stamp;
        self.renewed = Instant::now();
    }
}
