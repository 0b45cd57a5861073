//! The inbox's statements read few buffers, whatever Postgres believes about its tables.
//!
//! A real consumer does the work, and Postgres's own counters say what it cost. So every statement
//! is covered as it is sent, with the plans that its connection has cached.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use oncebox_harness::eventually;
use oncebox_inbox::{Consumer, Failure, IdSource, Inbox, Message, Selection};
use sqlx::{PgPool, Postgres, Transaction, postgres::PgPoolOptions};

use crate::world::{Running, World, record};

const TABLES: [&str; 4] = [
    "inbox",
    "inbox_set_aside",
    "inbox_offsets",
    "inbox_attempts",
];
/// Well above what the work needs, and below what it takes once its statements read whole tables.
const MOST_BUFFERS: [(&str, i64); 4] = [
    ("inbox", 8000),
    ("inbox_set_aside", 20_000),
    ("inbox_offsets", 2000),
    ("inbox_attempts", 4000),
];
const ROWS: u32 = 30_000;
const KEYS: usize = 12;

/// Rows that the work has no reason to read. `{consumer}` and `{lane}` are expressions of `n`.
const FILL: &str = "
    insert into oncebox.inbox (consumer, id, expires_at)
    select {consumer}, sha256(n::text::bytea), now() + interval '1 day' from generate_series(1, {rows}) n;
    insert into oncebox.inbox_set_aside
        (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, headers)
    select {consumer}, sha256(n::text::bytea), sha256(({lane})::text::bytea), true, 'failed', 1, 'other', 0, n, ''
    from generate_series(1, {rows}) n;
    insert into oncebox.inbox_offsets (consumer, topic, partition, next_offset)
    select 'other ' || n % 50, 'other', n, 0 from generate_series(1, {rows}) n;
    insert into oncebox.inbox_attempts (consumer, topic, partition, kafka_offset, unfinished)
    select 'other ' || n % 50, 'other', 0, n, 1 from generate_series(1, {rows}) n";

/// What the tables held when they were last analyzed.
#[derive(Clone, Copy, Debug)]
enum Statistics {
    Never,
    Empty,
    /// Pages, but no live row: the planner then expects one row however the table grows.
    DeadRows,
    OneOtherConsumer,
    OneLane,
    /// Every row with a consumer and a lane of its own.
    AllDistinct,
}

fn fill(consumer: &str, lane: &str, rows: u32) -> String {
    FILL.replace("{consumer}", consumer)
        .replace("{lane}", lane)
        .replace("{rows}", &rows.to_string())
}

fn on_each_table(statement: &str) -> String {
    let one = |table| statement.replace("{table}", &format!("oncebox.{table}"));
    TABLES.map(one).join(";")
}

impl Statistics {
    /// Leaves the tables empty.
    async fn arrange(self, world: &World<'_>, me: &str) -> Result<()> {
        let (empty, analyze) = (
            on_each_table("delete from {table}"),
            on_each_table("analyze {table}"),
        );
        let steps = match self {
            Self::Never => vec![],
            Self::Empty => vec![analyze],
            Self::DeadRows => vec![fill(me, "n", 20), empty, analyze],
            Self::OneOtherConsumer => vec![fill("'other'", "n", 500), analyze, empty],
            Self::OneLane => vec![fill(me, "0", 500), analyze, empty],
            Self::AllDistinct => vec![fill("n::text", "n", 500), analyze, empty],
        };
        let no_autovacuum = on_each_table("alter table {table} set (autovacuum_enabled = off)");
        for step in [no_autovacuum].iter().chain(&steps) {
            run_and_leave(world, step).await?;
        }
        Ok(())
    }
}

async fn run_and_leave(world: &World<'_>, sql: &str) -> Result<()> {
    let client = world.db.database.connect().await?;
    Ok(client.batch_execute(sql).await?)
}

async fn handle(tx: &mut Transaction<'_, Postgres>, message: &Message) -> Result<(), Failure> {
    let mended = sqlx::query("select from mended");
    if message.header("reject").is_some() && mended.fetch_optional(&mut **tx).await?.is_none() {
        return Err(Failure::reject("scripted"));
    }
    let insert = sqlx::query("insert into effects default values");
    Ok(insert.execute(&mut **tx).await.map(drop)?)
}

/// Runs every statement, often enough for Postgres to settle on a cached plan.
async fn work(world: &World<'_>, inbox: &Inbox<PgPool>, round: usize) -> Result<()> {
    let keys = || (0..KEYS).map(|key| format!("k{key}"));
    let first = keys().map(|key| record(&key, format!("{round} a")).header("reject", ""));
    // The last is a duplicate.
    let later = ["b", "c", "c"]
        .map(|value| keys().map(move |key| record(&key, format!("{round} {value}"))));
    world.db.execute("delete from mended").await?;
    let consumer = Consumer::builder(inbox.clone(), world.kafka.brokers())
        .topic(&world.topic)
        .id(IdSource::header("id"))
        .window(std::time::Duration::from_secs(3600))
        .build(handle)?;
    world
        .produce(first.chain(later.into_iter().flatten()))
        .await?;
    let consumer = Running::start(consumer);
    world.wait_for_commit((round * KEYS * 4) as i64).await?;

    world.db.mend().await?;
    let ours = || Selection::all().topic(&world.topic);
    assert_eq!(inbox.discard(&ours().key("k0"), "test").await?, 1);
    assert_eq!(inbox.retry(&ours()).await?, KEYS as u64 - 1);
    let effects = round * (KEYS * 3 - 1);
    world.db.wait_for(effects as i64, "effects").await?;
    consumer.stop().await?;

    for request in (0..KEYS).flat_map(|request| [request; 2]) {
        let id = format!("request {round} {request}");
        inbox.process_request(id, "", async |_| Ok(1)).await?;
    }
    let brief = inbox.clone().retention(std::time::Duration::from_millis(1));
    for id in 0..KEYS {
        let id = format!("brief {round} {id}");
        brief.process(id, async |_| Ok(())).await?;
        let caught_up = format!(
            "update oncebox.inbox_offsets set caught_up_at = now() + interval '1 hour'
             where consumer = '{}'",
            world.db.name
        );
        world.db.execute(&caught_up).await?;
        inbox.prune().await?;
    }
    Ok(())
}

async fn buffers(world: &World<'_>) -> Result<BTreeMap<&'static str, i64>> {
    let mut buffers = BTreeMap::new();
    for table in TABLES {
        let sql = format!(
            "select heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read
             from pg_statio_user_tables where relname = '{table}'"
        );
        buffers.insert(table, world.db.number(&sql).await?);
    }
    Ok(buffers)
}

async fn check(statistics: Statistics) -> Result<()> {
    let world = World::new(1).await?;
    let me = format!("'{}'", world.db.name);
    statistics.arrange(&world, &me).await?;
    // sqlx caches every statement, so it meets both fresh plans and stale ones.
    let pool = PgPoolOptions::new().max_connections(2);
    let pool = pool.connect(&world.db.database.url()).await?;
    let inbox = Inbox::new(pool.clone(), &world.db.name);
    work(&world, &inbox, 1).await?;
    run_and_leave(&world, &fill(&me, "n % 2", ROWS)).await?;
    let filled = format!("pg_stat_user_tables where n_tup_ins >= {ROWS}");
    world.db.wait_for(TABLES.len() as i64, &filled).await?;

    let mut before = buffers(&world).await?;
    work(&world, &inbox, 2).await?;
    pool.close().await;
    let pool = PgPool::connect(&world.db.database.url()).await?;
    work(&world, &Inbox::new(pool.clone(), &world.db.name), 3).await?;
    pool.close().await;
    // A backend reports its counts when it ends, at the latest.
    let others = "pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()";
    eventually("the backends end", || async {
        Ok(world.db.count(others).await? == 0)
    })
    .await?;
    for (table, after) in buffers(&world).await? {
        before.entry(table).and_modify(|n| *n = after - *n);
    }
    let within = |(table, most): &(&str, i64)| (1..*most).contains(&before[table]);
    ensure!(
        MOST_BUFFERS.iter().all(within),
        "{statistics:?}: {before:?}"
    );
    Ok(())
}

#[tokio::test]
async fn no_statistics_make_a_hot_statement_read_a_whole_table() -> Result<()> {
    use Statistics::{AllDistinct, DeadRows, Empty, Never, OneLane, OneOtherConsumer};
    let all = [
        Never,
        Empty,
        DeadRows,
        OneOtherConsumer,
        OneLane,
        AllDistinct,
    ];
    let results = futures_util::future::join_all(all.map(check)).await;
    let failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    ensure!(failures.is_empty(), "{failures:#?}");
    Ok(())
}
