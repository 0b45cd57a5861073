//! An inbox's identity and settings, and the claim on which everything else rests.

use std::{
    fmt,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
    time::Duration,
};

use oncebox_core::{Schema, Transaction, Witness};

use crate::{
    error::Error,
    id::MessageId,
    pool::{AnyPool, Pool},
    store::{config::InboxConfig, handle::Store, ids},
    telemetry,
    transaction::Isolation,
};

/// As good as for ever, and far from the end of Postgres's timestamps.
const MAX_RETENTION: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

/// Remembers which messages one consumer has handled. Cheap to clone.
///
/// `P` is the pool, and decides which driver's transaction handlers get.
#[derive(Clone)]
pub struct Inbox<P = deadpool_postgres::Pool> {
    pool: P,
    /// Shared among clones, so that they ask about abandoned backends on one connection.
    erased: Arc<AssertUnwindSafe<OnceLock<AnyPool>>>,
    pub(crate) config: InboxConfig,
    witness: Arc<Witness>,
    #[cfg(feature = "axum")]
    pub(crate) requests: Arc<parking_lot::Mutex<Requests>>,
}

/// The HTTP requests that an inbox and its clones are handling, each by the number of its lock.
#[cfg(feature = "axum")]
pub(crate) type Requests = std::collections::HashSet<i64>;

impl<P: Pool> Inbox<P> {
    /// An inbox for the consumer called `name`. Each name handles each message id once, so keep
    /// the name for good, and share it only among instances of one service.
    pub fn new(pool: P, name: &str) -> Self {
        Self::with_defaults(pool, name)
    }

    pub(crate) fn store(&self) -> Store {
        Store {
            pool: self.erased.get_or_init(|| AnyPool::new(&self.pool)).clone(),
            config: self.config.clone(),
            witness: self.witness.clone(),
        }
    }
}

impl Inbox<()> {
    /// An inbox for callers who bring their own connection, to [`claim`](Self::claim) or
    /// [`process_on`](Self::process_on).
    pub fn without_pool(name: &str) -> Self {
        Self::with_defaults((), name)
    }
}

impl<P> Inbox<P> {
    fn with_defaults(pool: P, name: &str) -> Self {
        Self {
            pool,
            erased: Arc::default(),
            config: InboxConfig::new(name),
            witness: Arc::default(),
            #[cfg(feature = "axum")]
            requests: Arc::default(),
        }
    }

    /// The schema that holds the tables. Default: `oncebox`.
    #[must_use]
    pub fn schema(mut self, schema: Schema) -> Self {
        self.config.schema = schema;
        self
    }

    /// How long ids accepted from now on are remembered, at least. Default: 7 days.
    #[must_use]
    pub fn retention(mut self, retention: Duration) -> Self {
        self.config.retention = retention.min(MAX_RETENTION);
        self
    }

    /// The isolation level of handlers' transactions. Default: the database's. The inbox's other
    /// transactions always run at read committed.
    #[must_use]
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.config.isolation = Some(isolation);
        self
    }

    /// Has the events of [`process`](Inbox::process) and its relatives get ids that follow from any
    /// id, and not only from a UUID or a ULID. Use it if no id ever comes again with another meaning.
    #[must_use]
    pub fn derive_event_ids(mut self) -> Self {
        self.config.derives_from_any_id = true;
        self
    }

    /// Records `id` in a transaction that you own, and returns whether it is new.
    ///
    /// Make it the transaction's first write. While another transaction holds the same id, this
    /// waits for its outcome. Return every SQL error that follows: Postgres turns the commit of a
    /// failed transaction into a rollback, and the drivers report success.
    ///
    /// # Errors
    /// If the id is empty or the statement fails.
    pub async fn claim(
        &self,
        mut tx: impl Transaction,
        id: impl Into<MessageId>,
    ) -> Result<bool, Error> {
        let new = ids::claim(&self.config, tx.connection(), &id.into(), false)
            .await?
            .is_some();
        if !new {
            telemetry::messages(&self.config.name, "duplicate", 1);
        }
        Ok(new)
    }
}

impl<P> fmt::Debug for Inbox<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config.fmt(f)
    }
}
