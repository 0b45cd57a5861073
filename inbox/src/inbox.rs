//! An inbox's identity and settings, and the claim on which everything else rests.

use std::{
    fmt,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
    time::Duration,
};

use oncebox_driver::{Connection, Param, Row, Schema, Transaction};

use crate::{
    Error, ErrorKind, Isolation, MessageId, Pool,
    pool::{AnyPool, Trouble},
    telemetry,
    transaction::within,
};

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// As good as for ever, and far from the end of Postgres's timestamps.
const MAX_RETENTION: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);
/// The name is part of every index entry.
const MAX_NAME_BYTES: usize = 200;
/// For statements that run no handler.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

const CLAIM: &str = "
    insert into {schema}.inbox (consumer, id, expires_at)
    values ($1, $2, now() + $3 * interval '1 ms')
    on conflict do nothing
    returning {schema}.inbox_enter(null, null)";

/// Remembers which messages one consumer has handled. Cheap to clone.
///
/// `P` is the pool, and decides which driver's transaction handlers get.
#[derive(Clone)]
pub struct Inbox<P = deadpool_postgres::Pool> {
    pub(crate) pool: P,
    /// Shared among clones, so that they ask about abandoned backends on one connection.
    erased: Arc<AssertUnwindSafe<OnceLock<AnyPool>>>,
    pub(crate) records: Records,
}

impl<P: Pool> Inbox<P> {
    /// An inbox for the consumer called `name`. Each name handles each message id once, so keep
    /// the name for good, and share it only among instances of one service.
    pub fn new(pool: P, name: &str) -> Self {
        Self {
            pool,
            erased: Arc::default(),
            records: Records::new(name),
        }
    }

    pub(crate) fn store(&self) -> Store {
        Store {
            pool: self.erased.get_or_init(|| AnyPool::new(&self.pool)).clone(),
            records: self.records.clone(),
        }
    }
}

impl Inbox<()> {
    /// An inbox for callers who bring their own connection, to [`claim`](Self::claim) or
    /// [`process_on`](Self::process_on).
    pub fn without_pool(name: &str) -> Self {
        Self {
            pool: (),
            erased: Arc::default(),
            records: Records::new(name),
        }
    }
}

impl<P> Inbox<P> {
    /// The schema that holds the tables. Default: `oncebox`.
    #[must_use]
    pub fn schema(mut self, schema: Schema) -> Self {
        self.records.schema = schema;
        self
    }

    /// How long ids accepted from now on are remembered, at least. Default: 7 days.
    #[must_use]
    pub fn retention(mut self, retention: Duration) -> Self {
        self.records.retention = retention.min(MAX_RETENTION);
        self
    }

    /// The isolation level of handlers' transactions. Default: the database's. The inbox's other
    /// transactions always run at read committed.
    #[must_use]
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.records.isolation = Some(isolation);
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
        let new = self.records.claim(tx.connection(), &id.into()).await?;
        if !new {
            telemetry::messages(&self.records.name, "duplicate", 1);
        }
        Ok(new)
    }
}

impl<P> fmt::Debug for Inbox<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.records.fmt(f)
    }
}

/// Whose records these are, where they live and for how long.
#[derive(Clone, Debug)]
pub(crate) struct Records {
    pub(crate) name: Arc<str>,
    pub(crate) schema: Schema,
    pub(crate) retention: Duration,
    pub(crate) isolation: Option<Isolation>,
}

impl Records {
    fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            schema: Schema::default(),
            retention: DEFAULT_RETENTION,
            isolation: None,
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let problem = if !(1..=MAX_NAME_BYTES).contains(&self.name.len())
            || self.name.contains(char::is_control)
        {
            format!(
                "a consumer's name must be 1 to {MAX_NAME_BYTES} bytes, without control characters"
            )
        } else if self.retention.as_millis() == 0 {
            "a retention of zero would remember no id: give it a length".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Invalid, problem))
    }

    pub(crate) fn consumer(&self) -> Param<'_> {
        Param::Text(Some(&self.name))
    }

    pub(crate) fn retention_ms(&self) -> Param<'static> {
        Param::BigInt(Some(millis(self.retention)))
    }

    pub(crate) async fn claim(
        &self,
        connection: Connection<'_>,
        id: &MessageId,
    ) -> Result<bool, Error> {
        self.validate()?;
        if id.as_bytes().is_empty() {
            let problem = "the message id is empty, which would make all such messages duplicates of the first";
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        let id = id.stored();
        let params = [
            self.consumer(),
            Param::Bytes(Some(&id)),
            self.retention_ms(),
        ];
        Ok(!self.query(connection, CLAIM, &params).await?.is_empty())
    }

    /// Runs a statement on the inbox's tables, inside an open transaction.
    pub(crate) async fn query(
        &self,
        mut connection: Connection<'_>,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, Error> {
        let rows = connection.query(&self.schema.render(sql), params).await;
        Ok(rows.map_err(|error| error.in_schema(&self.schema))?)
    }
}

/// An inbox without its pool's type.
#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) pool: AnyPool,
    pub(crate) records: Records,
}

impl Store {
    /// Runs a statement on the inbox's tables that commits by itself.
    pub(crate) async fn statement(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, Error> {
        self.statement_within(PATIENCE, sql, params).await
    }

    pub(crate) async fn statement_within(
        &self,
        patience: Duration,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, Error> {
        self.records.validate()?;
        let schema = &self.records.schema;
        let run = async {
            self.pool
                .statement(patience, &schema.render(sql), params)
                .await
                .map_err(|trouble| match trouble {
                    Trouble::Pool(error) => error,
                    Trouble::Statement(error) => error.in_schema(schema).into(),
                })
        };
        within(Some(patience), run).await
    }
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
