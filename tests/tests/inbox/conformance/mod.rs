//! One suite for `process` and `claim`, with the outbox's `stage`, run on each driver.

mod cases;

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use oncebox_inbox::{Error, Failure, Inbox, Isolation, MessageId, Outcome};
use oncebox_outbox::{Event, Outbox};
use tokio::sync::Mutex;

use crate::world::Db;

const WRITE: &str =
    "insert into effects (value) values (current_setting('transaction_isolation')::bytea)";

/// What a handler does after its write and its event.
type Then = BoxFuture<'static, Result<(), Failure>>;

/// One connection of some driver. Every future is `Send`, as `tokio::spawn` and axum need.
trait Driver: Clone + Send + Sync + 'static {
    async fn open(db: &Db, name: &str, isolation: Isolation) -> Result<Self>;

    /// Writes an effect, stages an event, runs `sql` while ignoring its error, and awaits `then`.
    fn process(
        &self,
        id: MessageId,
        sql: &'static str,
        then: Then,
    ) -> impl Future<Output = Result<Outcome<()>, Error>> + Send;

    /// The same write and event in a transaction of the caller's.
    fn claim(&self, id: &str, commit: bool) -> impl Future<Output = Result<bool>> + Send;
}

macro_rules! handler {
    ($tx:ident, $run:ident, $sql:ident, $then:ident) => {{
        $run!($tx, WRITE).await?;
        Outbox::new()
            .stage($run!($tx), Event::new("out", "event"))
            .await?;
        let _ = $run!($tx, $sql).await;
        $then.await
    }};
}

macro_rules! claim {
    ($inbox:expr, $tx:ident, $run:ident, $id:ident, $commit:ident) => {{
        let lent = &mut $tx;
        let new = $inbox.claim($run!(lent), $id).await?;
        if new {
            $run!(lent, WRITE).await?;
            Outbox::new()
                .stage($run!(lent), Event::new("out", "event"))
                .await?;
        }
        if $commit {
            $tx.commit().await?
        } else {
            $tx.rollback().await?
        }
        Ok(new)
    }};
}

macro_rules! on_tokio {
    ($tx:ident) => {
        &*$tx
    };
    ($tx:ident, $sql:expr) => {
        $tx.batch_execute($sql)
    };
}

macro_rules! on_sqlx {
    ($tx:ident) => {
        &mut *$tx
    };
    ($tx:ident, $sql:expr) => {
        sqlx::Executor::execute(&mut **$tx, $sql)
    };
}

#[derive(Clone)]
struct Tokio(Inbox<()>, Arc<Mutex<tokio_postgres::Client>>);

impl Driver for Tokio {
    async fn open(db: &Db, name: &str, isolation: Isolation) -> Result<Self> {
        Ok(Self(
            Inbox::without_pool(name).isolation(isolation),
            Arc::new(db.database.connect().await?.into()),
        ))
    }

    async fn process(
        &self,
        id: MessageId,
        sql: &'static str,
        then: Then,
    ) -> Result<Outcome<()>, Error> {
        self.0
            .process_on(&mut *self.1.lock().await, id, async |tx| {
                handler!(tx, on_tokio, sql, then)
            })
            .await
    }

    async fn claim(&self, id: &str, commit: bool) -> Result<bool> {
        let mut client = self.1.lock().await;
        let mut tx = client.transaction().await?;
        claim!(self.0, tx, on_tokio, id, commit)
    }
}

#[derive(Clone)]
struct Deadpool(Inbox, deadpool_postgres::Pool);

impl Driver for Deadpool {
    async fn open(db: &Db, name: &str, isolation: Isolation) -> Result<Self> {
        let pool = db.database.pool(1);
        Ok(Self(
            Inbox::new(pool.clone(), name).isolation(isolation),
            pool,
        ))
    }

    async fn process(
        &self,
        id: MessageId,
        sql: &'static str,
        then: Then,
    ) -> Result<Outcome<()>, Error> {
        self.0
            .process(id, async |tx| handler!(tx, on_tokio, sql, then))
            .await
    }

    async fn claim(&self, id: &str, commit: bool) -> Result<bool> {
        let mut client = self.1.get().await?;
        let mut tx = client.transaction().await?;
        claim!(self.0, tx, on_tokio, id, commit)
    }
}

#[derive(Clone)]
struct Sqlx(Inbox<sqlx::PgPool>, sqlx::PgPool);

impl Driver for Sqlx {
    async fn open(db: &Db, name: &str, isolation: Isolation) -> Result<Self> {
        let pool = sqlx::pool::PoolOptions::new()
            .max_connections(1)
            .connect(&db.database.url())
            .await?;
        Ok(Self(
            Inbox::new(pool.clone(), name).isolation(isolation),
            pool,
        ))
    }

    async fn process(
        &self,
        id: MessageId,
        sql: &'static str,
        then: Then,
    ) -> Result<Outcome<()>, Error> {
        self.0
            .process(id, async |tx| handler!(tx, on_sqlx, sql, then))
            .await
    }

    async fn claim(&self, id: &str, commit: bool) -> Result<bool> {
        let mut tx = self.1.begin().await?;
        claim!(self.0, tx, on_sqlx, id, commit)
    }
}

macro_rules! suite {
    ($($case:ident),* $(,)?) => {
        suite!(@ on_tokio_postgres, Tokio, $($case),*);
        suite!(@ on_deadpool, Deadpool, $($case),*);
        suite!(@ on_sqlx, Sqlx, $($case),*);
    };
    (@ $module:ident, $driver:ident, $($case:ident),*) => {
        mod $module {$(
            #[tokio::test]
            async fn $case() -> anyhow::Result<()> {
                let db = super::Db::new().await?;
                let driver = <super::$driver as super::Driver>::open(&db, "one", super::Isolation::ReadCommitted).await?;
                super::cases::$case::<super::$driver>(&db, driver).await
            }
        )*}
    };
}

suite!(
    the_id_the_write_and_the_event_commit_together,
    ids_of_any_kind_and_length_stay_distinct,
    i1_simultaneous_copies_have_one_effect,
    i2_each_consumer_name_handles_a_message_once,
    i3_a_transaction_that_cannot_commit_is_a_failure,
    i4_a_dropped_future_or_a_panic_leaves_all_or_nothing,
);
