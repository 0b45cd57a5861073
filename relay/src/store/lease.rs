//! Taking and giving up the lease, and reading what the last leader left.

use tokio_postgres::types::Type;
use uuid::Uuid;

use super::connection::{Params, Store, column};
use crate::Error;

const TAKE: &str = "select * from {schema}.relay_take($1, $2, $3 * interval '1 s', $4)";
const NOTE_PROBLEM: &str = "update {schema}.relay_lease set problem = $2 where holder = $1";
const RELEASE: &str = "update {schema}.relay_lease
    set stamp = gen_random_uuid(), holder = null, holder_label = null, expires_at = null where holder = $1";
const RECORDED_BATCHES: &str =
    "select token, marker_name from {schema}.relay_batch order by number";
const HELD_TOPICS: &str = "select * from {schema}.relay_held_topics($1, $2)";
const PENDING_TOPICS: &str = "select * from {schema}.relay_pending_topics($1, $2)";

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

/// What the lease row said when we tried to take it.
pub(crate) struct Lease {
    pub(crate) taken: bool,
    pub(crate) default_name: String,
    pub(crate) paused: bool,
    /// Why the last leader could not publish, unless one has since.
    pub(crate) problem: Option<String>,
    pub(crate) old_stamp: Option<Uuid>,
    pub(super) stamp: Uuid,
}

impl Store {
    /// Takes or confirms the lease, unless another relay holds it. Fails while a sequence needs mending.
    pub(crate) async fn take_lease(&self, me: &Identity) -> Result<Lease, Error> {
        let (seconds, stamp) = (self.config.lease.as_secs_f64(), Uuid::new_v4());
        let params: Params = &[
            (&me.id, Type::UUID),
            (&me.label, Type::TEXT),
            (&seconds, Type::FLOAT8),
            (&stamp, Type::UUID),
        ];
        let row = self.query_one(TAKE, params).await?;
        let lease = Lease {
            taken: column(&row, 0)?,
            old_stamp: column(&row, 1)?,
            default_name: column(&row, 2)?,
            paused: column(&row, 3)?,
            problem: column(&row, 4)?,
            stamp,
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

    /// The topics of the first `most` events after `after_seq`.
    pub(crate) async fn pending_topics(
        &self,
        after_seq: i64,
        most: u32,
    ) -> Result<Vec<String>, Error> {
        let params: Params = &[(&after_seq, Type::INT8), (&(most as i32), Type::INT4)];
        let rows = self.query(PENDING_TOPICS, params).await?;
        rows.iter().map(|row| column(row, 0)).collect()
    }

    /// The first `most` held topics whose names sort after `after`.
    pub(crate) async fn held_topics(
        &self,
        after: Option<&String>,
        most: u32,
    ) -> Result<Vec<String>, Error> {
        self.query(
            HELD_TOPICS,
            &[(&after, Type::TEXT), (&(most as i32), Type::INT4)],
        )
        .await?
        .iter()
        .map(|row| column(row, 0))
        .collect()
    }
}
