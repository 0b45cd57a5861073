//! A pooler reports its own failures with the code that the server uses for a bad parameter.

use anyhow::Result;
use oncebox_harness::{Database, PgBouncer, free_port};
use oncebox_inbox::{ErrorKind, Failure, Inbox};

use crate::{
    script,
    world::{Db, Running, World, record},
};

/// Commits that outlast the pooler's timeout.
const SLOW_COMMIT: &str = "
    create function dawdle() returns trigger language plpgsql as
        $$ begin perform pg_sleep(3) where nextval('tries') <= 2; raise 'too late'; end $$;
    create constraint trigger dawdle after insert on effects initially deferred
        for each row execute function dawdle()";

async fn impatient_pooler(database: &Database) -> Result<PgBouncer> {
    let pooler = PgBouncer::builder(database).setting("query_timeout", "1");
    pooler.start().await
}

fn sqlx_pool(database: &Database) -> Result<sqlx::PgPool> {
    let pool = sqlx::pool::PoolOptions::new().max_connections(1);
    Ok(pool.connect_lazy(&database.url())?)
}

/// What the inbox makes of a handler that fails with `error`.
async fn kind_of(db: &Db, error: impl Into<Failure>) -> ErrorKind {
    let failure = error.into();
    let inbox = db.inbox();
    let result = inbox.process("id", async |_| Err::<(), _>(failure)).await;
    result.unwrap_err().kind()
}

/// The same, for the errors that each driver gets for `sql`.
async fn kinds_of(db: &Db, database: &Database, sql: &'static str) -> Result<[ErrorKind; 2]> {
    let on_tokio = async { anyhow::Ok(database.pool(1).get().await?.batch_execute(sql).await?) };
    let on_sqlx = async {
        let mut connection =
            <sqlx::PgConnection as sqlx::Connection>::connect(&database.url()).await?;
        sqlx::raw_sql(sql).execute(&mut connection).await
    };
    let (on_tokio, on_sqlx) = tokio::join!(on_tokio, on_sqlx);
    Ok([
        kind_of(db, on_tokio.unwrap_err()).await,
        kind_of(db, on_sqlx.unwrap_err()).await,
    ])
}

#[tokio::test]
async fn a_commit_that_the_pooler_ends_is_an_outage() -> Result<()> {
    let db = Db::new().await?;
    db.execute(SLOW_COMMIT).await?;
    let pooler = impatient_pooler(&db.database).await?;
    let pooled = db.database.via(pooler.port());
    let write = "insert into effects default values";
    let on_deadpool = Inbox::new(pooled.pool(1), "one");
    let on_sqlx = Inbox::new(sqlx_pool(&pooled)?, "other");
    let (on_deadpool, on_sqlx) = tokio::join!(
        on_deadpool.process("id", async |tx| Ok(tx.batch_execute(write).await?)),
        on_sqlx.process("id", async |tx| {
            sqlx::raw_sql(write).execute(&mut **tx).await?;
            Ok(())
        })
    );
    for error in [on_deadpool.unwrap_err(), on_sqlx.unwrap_err()] {
        assert!(error.to_string().contains("query"), "{error}");
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn an_outage_on_a_handlers_other_connection_is_recognised() -> Result<()> {
    let db = Db::new().await?;
    let pooler = impatient_pooler(&db.database).await?;
    let closed = Db::new().await?.database;
    db.execute(&format!(
        "alter database {} allow_connections false",
        closed.name()
    ))
    .await?;
    for (database, sql) in [
        (db.database.via(pooler.port()), "select pg_sleep(5)"),
        (db.database.via(free_port()?), ""),
        (closed, ""),
        (
            db.database.clone(),
            "do $$ begin raise 'unknown' using errcode = '40003'; end $$",
        ),
    ] {
        let kinds = kinds_of(&db, &database, sql).await?;
        assert_eq!(kinds, [ErrorKind::Unavailable; 2], "{database:?}: {sql}");
    }
    Ok(())
}

#[tokio::test]
async fn the_servers_own_08p01_is_the_handlers_failure() -> Result<()> {
    let db = Db::new().await?;
    let pooler = PgBouncer::start(&db.database).await?;
    let pooled = db.database.via(pooler.port());
    for sql in [
        "do $$ begin raise 'server conn crashed?' using errcode = '08P01'; end $$",
        "do $$ begin raise 'a bug' using errcode = 'XX000'; end $$",
    ] {
        assert_eq!(kinds_of(&db, &pooled, sql).await?, [ErrorKind::Handler; 2]);
    }
    let too_short = [(&&b"1"[..] as _, tokio_postgres::types::Type::BYTEA)];
    let client = pooled.connect().await?;
    let error = client
        .query_typed("select $1, $2::int", &too_short)
        .await
        .unwrap_err();
    assert_eq!(error.code().map(|code| code.code()), Some("08P01"));
    assert_eq!(kind_of(&db, error).await, ErrorKind::Handler);
    Ok(())
}

/// As under a tool that ends waiting statements: a transaction beside the claim is spared.
#[tokio::test]
async fn claims_that_lose_their_connection_spend_no_attempt() -> Result<()> {
    let world = World::new(1).await?;
    let cut_five_times = "
        create function cut() returns trigger language plpgsql as $$ begin
            if nextval('tries') <= 5 then perform pg_terminate_backend(pg_backend_pid()), pg_sleep(60); end if;
            return null;
        end $$;
        create trigger cut after insert on oncebox.inbox for each row execute function cut()";
    world.db.execute(cut_five_times).await?;
    world.produce([record("k", 0)]).await?;
    let consumer = Running::start(world.consumer().attempts(1).build(script::handle)?);
    world.wait_for_commit(1).await?;
    consumer.stop().await?;
    assert_eq!(world.db.values("k").await?, ["0"]);
    Ok(())
}
