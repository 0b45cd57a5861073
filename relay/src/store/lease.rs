//! Taking and giving up the lease, and reading what the last leader left.

use std::time::{Duration, SystemTime};

use oncebox_core::Params;
use tokio::time::Instant;
use tokio_postgres::types::Timestamp;
use uuid::Uuid;

use super::connection::Store;
use crate::{Error, config::Config};

const TAKE: &str = "select *, {schema}.outbox_next_seq() from {schema}.relay_take($1, $2, $3 * interval '1 s', $4, $5), (
    select max(holder_label), max(expires_at), date_part('epoch', max(duration)),
        date_part('epoch', max(expires_at) - clock_timestamp())
    from {schema}.relay_last_lease()) as before";
/// A lease that lasts longer than it was taken for has not been renewed since the clock went back.
const GLIMPSE: &str = "
    select stamp, (expires_at - clock_timestamp() between '0' and duration) is true, problem is not null
    from {schema}.relay_last_lease()";
/// A copy of a database differs in one of these, even if it is a copy of the whole server.
#[cfg(feature = "cli")]
const PLACE: &str = "select concat_ws(' ',
    (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint, current_database(), $1::text)";
const NOTE_PROBLEM: &str =
    "update {schema}.relay_lease set problem = $2, tried_at = now() where holder = $1";
const RELEASE: &str = "update {schema}.relay_lease
    set stamp = gen_random_uuid(), holder = null, holder_label = null, expires_at = null where holder = $1";
const HELD_TOPICS: &str = "select * from {schema}.relay_held_topics($1, $2)";
const PENDING_TOPICS: &str = "select * from {schema}.relay_pending_topics($1, $2)";

/// One run of one relay.
pub(crate) struct Identity {
    id: Uuid,
    /// For `oncebox status`.
    label: String,
}

impl Identity {
    pub(crate) fn new(config: &Config) -> Self {
        let host = gethostname::gethostname();
        let (host, pid) = (host.to_string_lossy(), std::process::id());
        Self {
            id: Uuid::new_v4(),
            label: format!("{host} (pid {pid}){}", config.holder_suffix),
        }
    }
}

/// A look at a lease that changes nothing.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Glimpse {
    stamp: Uuid,
    pub(crate) is_held: bool,
    /// Whether the last leader could not publish.
    pub(crate) has_problem: bool,
}

/// Another relay's lease, timed on our own steady clock, since Postgres's may step.
#[derive(Clone, Copy)]
pub(crate) struct Watch {
    /// Changes with each renewal.
    expires_at: SystemTime,
    ends: Instant,
    looked: Instant,
}

impl Watch {
    /// Postgres's word on what is `left` counts as far as our own looks bear it out.
    fn after(
        last: Option<Self>,
        asked: Instant,
        expires_at: SystemTime,
        length: f64,
        left: f64,
    ) -> Self {
        let ends = match last {
            Some(last) if last.expires_at == expires_at => last.ends,
            _ => {
                let unseen = last.map_or(length, |last| last.looked.elapsed().as_secs_f64());
                Instant::now()
                    + Duration::from_secs_f64(left.max(length - unseen).min(length).max(0.0))
            }
        };
        Self {
            expires_at,
            ends,
            looked: asked,
        }
    }

    fn outlived(self) -> Timestamp<SystemTime> {
        match self.ends <= Instant::now() {
            true => Timestamp::Value(self.expires_at),
            false => Timestamp::NegInfinity,
        }
    }
}

/// What the lease row said when we tried to take it.
pub(crate) struct Lease {
    pub(crate) taken: bool,
    pub(crate) default_name: String,
    pub(crate) paused: bool,
    /// Why the last leader could not publish, unless one has since.
    pub(crate) problem: Option<String>,
    pub(crate) old_stamp: Option<Uuid>,
    pub(crate) stamp: Uuid,
    /// The outbox's, when the stamp was written.
    pub(super) next_seq: i64,
    /// The label of the relay that held it before.
    pub(crate) holder: Option<String>,
}

impl Store {
    pub(crate) async fn glimpse(&self) -> Result<Glimpse, Error> {
        let read = |row: &oncebox_core::Row| {
            Ok(Glimpse {
                stamp: row.get(0)?,
                is_held: row.get(1)?,
                has_problem: row.get(2)?,
            })
        };
        self.query(GLIMPSE, &[])
            .await?
            .first()
            .map_or(Ok(Glimpse::default()), read)
    }

    /// The same text for every address that leads to this outbox, and for no other outbox.
    #[cfg(feature = "cli")]
    pub(crate) async fn place(&self) -> Result<String, Error> {
        let schema = self.config.schema.to_string();
        Ok(self.query_one(PLACE, &[&schema]).await?.get(0)?)
    }

    /// Takes or confirms the lease, unless another relay holds it. Fails while a sequence needs mending.
    pub(crate) async fn take_lease(
        &self,
        me: &Identity,
        watch: &mut Option<Watch>,
    ) -> Result<Lease, Error> {
        let (asked, outlived) = (Instant::now(), watch.map(Watch::outlived));
        let (seconds, stamp) = (self.config.lease.as_secs_f64(), Uuid::new_v4());
        let params: Params = &[&me.id, &me.label, &seconds, &stamp, &outlived];
        let row = self.query_whole(TAKE, params).await?;
        let lease = Lease {
            taken: row.get(0)?,
            old_stamp: row.get(1)?,
            default_name: row.get(2)?,
            paused: row.get(3)?,
            problem: row.get(4)?,
            holder: row.get(5)?,
            stamp,
            next_seq: row.get(9)?,
        };
        *watch = match (row.get(6)?, row.get(7)?, row.get(8)?) {
            (Some(expires_at), Some(length), Some(left)) if !lease.taken => {
                Some(Watch::after(*watch, asked, expires_at, length, left))
            }
            _ => None,
        };
        let refused = !lease.taken && lease.old_stamp.is_some();
        match &lease.problem {
            Some(problem) if refused => Err(self.error(problem)),
            _ => Ok(lease),
        }
    }

    /// Tells `oncebox status` why the leader is not publishing.
    pub(crate) async fn note_problem(
        &self,
        me: &Identity,
        problem: Option<&str>,
    ) -> Result<(), Error> {
        self.query(NOTE_PROBLEM, &[&me.id, &problem])
            .await
            .map(drop)
    }

    pub(crate) async fn release_lease(&self, me: &Identity) -> Result<(), Error> {
        self.query(RELEASE, &[&me.id]).await.map(drop)
    }

    /// The topics of the first `most` events after `after_seq`.
    pub(crate) async fn pending_topics(
        &self,
        after_seq: i64,
        most: u32,
    ) -> Result<Vec<String>, Error> {
        let params: Params = &[&after_seq, &(most as i32)];
        let rows = self.query(PENDING_TOPICS, params).await?;
        rows.iter().map(|row| Ok(row.get(0)?)).collect()
    }

    /// The first `most` held topics whose names sort after `after`.
    pub(crate) async fn held_topics(
        &self,
        after: Option<&String>,
        most: u32,
    ) -> Result<Vec<String>, Error> {
        self.query(HELD_TOPICS, &[&after, &(most as i32)])
            .await?
            .iter()
            .map(|row| Ok(row.get(0)?))
            .collect()
    }
}
