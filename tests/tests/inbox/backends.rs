//! A pool bounds what the server sees, however long the server keeps its connections waiting.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use oncebox_harness::{Database, PgBouncer, Postgres, Proxy, eventually};
use oncebox_inbox::{Consumer, Error, Inbox, Outcome};
use oncebox_outbox::{Event, Outbox};

use crate::{
    script,
    world::{Db, Running, World, numbered, record},
};

const POOL: usize = 3;
/// The pool, and the connection that asks the server about the others.
const MOST: i64 = POOL as i64 + 1;
/// A consumer with this timeout waits 12 seconds for Postgres.
const HANDLER_TIMEOUT: Duration = Duration::from_secs(2);
const WRITE: &str = "insert into effects default values";

#[derive(Clone)]
enum Either {
    Deadpool(Inbox),
    Sqlx(Inbox<sqlx::PgPool>),
}

impl Either {
    fn new(database: &Database, name: &str, sqlx: bool) -> Result<Self> {
        if !sqlx {
            return Ok(Self::Deadpool(Inbox::new(database.pool(POOL), name)));
        }
        let pool = sqlx::pool::PoolOptions::new().max_connections(POOL as u32);
        let pool = pool.connect_lazy(&database.url())?;
        Ok(Self::Sqlx(Inbox::new(pool, name)))
    }

    async fn process(&self, id: i64) -> Result<Outcome<()>, Error> {
        match self {
            Self::Deadpool(inbox) => {
                let processed = inbox.process(id, async |tx| Ok(tx.batch_execute(WRITE).await?));
                processed.await
            }
            Self::Sqlx(inbox) => {
                let processed = inbox.process(id, async |tx| {
                    sqlx::raw_sql(WRITE).execute(&mut **tx).await?;
                    Ok(())
                });
                processed.await
            }
        }
    }

    /// Requests whose callers give up, one after another.
    async fn abandon(&self, ids: std::ops::Range<i64>) {
        for id in ids {
            let _ = tokio::time::timeout(Duration::from_millis(250), self.process(id)).await;
        }
    }

    fn consumer(self, world: &World<'_>) -> Result<Consumer> {
        Ok(match self {
            Self::Deadpool(inbox) => {
                let builder = world.consumer_on(inbox).attempts(1);
                builder
                    .handler_timeout(HANDLER_TIMEOUT)
                    .build(script::handle)?
            }
            Self::Sqlx(inbox) => {
                let builder = world.consumer_on(inbox).attempts(1);
                builder
                    .handler_timeout(HANDLER_TIMEOUT)
                    .build(async |tx, message| {
                        sqlx::query("insert into effects (key, value) values ($1, $2)")
                            .bind(message.key())
                            .bind(message.payload())
                            .execute(&mut **tx)
                            .await?;
                        Ok(())
                    })?
            }
        })
    }
}

/// A consumer that has begun its work.
struct Guest {
    world: World<'static>,
    role: Database,
    consumer: Running,
    _pooler: PgBouncer,
}

impl Guest {
    /// The pooler cuts each connection that has waited for a second.
    async fn start(postgres: &Postgres, sqlx: bool, pooled: bool) -> Result<Self> {
        let world = World::on_postgres(postgres, 1).await?;
        let role = world.db.database.with_own_role().await?;
        let pooler = PgBouncer::builder(&role).setting("query_timeout", "1");
        let pooler = pooler.start().await?;
        let database = role.via(if pooled { pooler.port() } else { role.port() });
        let consumer = Either::new(&database, &world.db.name, sqlx)?.consumer(&world)?;
        let consumer = Running::start(consumer);
        world.produce(numbered(8, 0..1)).await?;
        world.wait_for_commit(8).await?;
        Ok(Self {
            world,
            role,
            consumer,
            _pooler: pooler,
        })
    }

    async fn stays_within_its_pool(&self) -> Result<()> {
        self.world.produce(numbered(8, 1..3)).await?;
        let (observer, period) = (&self.world.db.database, Duration::from_secs(16));
        let most = self.role.most_backends(observer, period).await?;
        ensure!(most <= MOST, "{most} backends");
        Ok(())
    }

    async fn goes_on(self) -> Result<()> {
        self.world.wait_for_commit(24).await?;
        self.consumer.stop().await?;
        self.world.db.assert_numbered(8, 3).await
    }
}

#[tokio::test]
async fn a_consumer_stays_within_its_pool_behind_an_absent_standby_or_a_lock() -> Result<()> {
    let (own, shared) = (Postgres::start().await?, Postgres::shared().await?);
    let start = |postgres| {
        let kinds = [(false, false), (true, false), (false, true)];
        try_join_all(kinds.map(|(sqlx, pooled)| Guest::start(postgres, sqlx, pooled)))
    };
    let (mut guests, locked_out) = tokio::try_join!(start(&own), start(shared))?;
    let mut lockers = Vec::new();
    for guest in locked_out {
        let locker = guest.world.db.database.connect().await?;
        locker.batch_execute("begin; lock oncebox.inbox").await?;
        lockers.push(locker);
        guests.push(guest);
    }
    own.set("synchronous_standby_names", "absent").await?;

    try_join_all(guests.iter().map(Guest::stays_within_its_pool)).await?;
    assert!(!own.log()?.contains("canceling wait for synchronous"));

    drop(lockers);
    own.set("synchronous_standby_names", "").await?;
    try_join_all(guests.into_iter().map(Guest::goes_on)).await?;
    Ok(())
}

#[tokio::test]
async fn dropped_calls_stay_within_the_pool() -> Result<()> {
    let run = async |sqlx| {
        let db = Db::new().await?;
        let role = db.database.with_own_role().await?;
        let inbox = Either::new(&role, &db.name, sqlx)?;
        let locker = db.database.connect().await?;
        locker.batch_execute("begin; lock effects").await?;
        let watch = role.most_backends(&db.database, Duration::from_secs(3));
        let (most, ()) = tokio::join!(watch, inbox.abandon(0..12));
        let most = most?;
        ensure!(most <= MOST, "{most} backends");
        drop(locker);
        for id in 0..12 {
            ensure!(inbox.process(id).await? == Outcome::Processed(()));
        }
        Ok(())
    };
    try_join_all([false, true].map(run)).await.map(drop)
}

/// The backends stay, idle in their transactions. No connection of the pool can ask about them.
#[tokio::test]
async fn a_pool_whose_connections_all_fell_silent_gets_new_ones() -> Result<()> {
    let db = Db::new().await?;
    let proxy = Proxy::to(db.database.port())?;
    let database = db.database.via(proxy.port());
    let locker = db.database.connect().await?;
    locker.batch_execute("begin; lock effects").await?;
    let inboxes = [
        Either::new(&database, "deadpool", false)?,
        Either::new(&database, "sqlx", true)?,
    ];
    let calls = inboxes
        .iter()
        .flat_map(|inbox| (0..POOL as i64).map(|id| inbox.process(id)));
    let sessions =
        |state| format!("pg_stat_activity where datname = current_database() and {state}");
    let silence = async {
        db.wait_for(2 * POOL as i64, &sessions("wait_event_type = 'Lock'"))
            .await?;
        proxy.swallow();
        drop(locker);
        db.wait_for(2 * POOL as i64, &sessions("state = 'idle in transaction'"))
            .await
    };
    tokio::select! {
        outcomes = join_all(calls) => panic!("{outcomes:?}"),
        silent = silence => silent?,
    }
    proxy.restore();
    for inbox in &inboxes {
        eventually("a new connection serves", || async {
            Ok(inbox.process(100).await? == Outcome::Processed(()))
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_effect_is_not_left_in_doubt_by_a_commit_that_waited_for_the_standby() -> Result<()> {
    let postgres = Postgres::start().await?;
    let world = World::on_postgres(&postgres, 1).await?;
    let proxy = Proxy::to(postgres.port())?;
    let inbox = world.db.inbox_via(proxy.port(), 5);
    let (effect, mut effects) = tokio::sync::mpsc::unbounded_channel();
    let consumer = Running::start(
        world
            .consumer_on(inbox)
            .build_at_most_once(async move |message| Ok(effect.send(message.offset())?))?,
    );
    world.produce([record("k", 0)]).await?;
    world.wait_for_commit(1).await?;

    postgres.set("synchronous_standby_names", "absent").await?;
    world.produce([record("k", 1)]).await?;
    let writer = "pg_stat_activity join pg_locks using (pid) where wait_event = 'SyncRep'
        and relation = 'oncebox.inbox_set_aside'::regclass and mode = 'RowExclusiveLock'";
    world.db.wait_for(1, writer).await?;
    proxy.cut();
    let behind_it =
        "pg_stat_activity where wait_event_type = 'Lock' and query not like '%inbox_offsets%'";
    world.db.wait_for(1, behind_it).await?;
    postgres.set("synchronous_standby_names", "").await?;

    world.wait_for_commit(2).await?;
    let untouched = "oncebox.inbox_set_aside where state = 'in_doubt'";
    let both = async { [effects.recv().await, effects.recv().await] };
    let both = tokio::time::timeout(oncebox_harness::TIMEOUT, both).await?;
    assert_eq!(both, [Some(0), Some(1)]);
    consumer.stop().await?;
    assert_eq!(world.db.count(untouched).await?, 0);
    Ok(())
}

/// Handlers that share a row wait behind the commit that waits for the standby.
#[tokio::test]
async fn handlers_that_an_outage_keeps_waiting_spend_no_attempt() -> Result<()> {
    let (own, shared) = (Postgres::start().await?, Postgres::shared().await?);
    tokio::try_join!(
        keep_handlers_waiting(&own, true),
        keep_handlers_waiting(shared, false)
    )
    .map(drop)
}

async fn keep_handlers_waiting(postgres: &Postgres, standby_away: bool) -> Result<()> {
    let world = World::on_postgres(postgres, 1).await?;
    world
        .db
        .execute("create table total as select 0 as n")
        .await?;
    let builder = world
        .consumer()
        .attempts(1)
        .handler_timeout(HANDLER_TIMEOUT);
    let consumer = Running::start(builder.build(async |tx, message| {
        tx.batch_execute("select nextval('tries'); update total set n = n + 1")
            .await?;
        Outbox::new().stage(tx, Event::new("out", "")).await?;
        script::handle(tx, message).await
    })?);
    world.produce(numbered(2, 0..1)).await?;
    world.wait_for_commit(2).await?;

    let locker = world.db.database.connect().await?;
    if standby_away {
        postgres.set("synchronous_standby_names", "absent").await?;
    } else {
        locker.batch_execute("begin; lock oncebox.outbox").await?;
    }
    world.produce(numbered(2, 1..2)).await?;
    // Two tries so far, and one for each new message. A message that is set aside gets no other.
    world.db.wait_for_tries(5).await?;

    drop(locker);
    if standby_away {
        postgres.set("synchronous_standby_names", "").await?;
    }
    world.wait_for_commit(4).await?;
    consumer.stop().await?;
    world.db.assert_numbered(2, 2).await
}
