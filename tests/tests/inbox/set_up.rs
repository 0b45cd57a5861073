//! Poolers, grants, schemas and settings.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::{PgBouncer, eventually, unique_name};
use oncebox_inbox::{Consumer, ErrorKind, IdSource, Inbox, Message, Pool, Schema, Selection};
use oncebox_migrations::Access;
use sqlx::postgres::PgConnectOptions;

use crate::{
    script,
    world::{Db, Running, World, numbered, record, without_kafka},
};

/// Has `consumer` use each of the inbox's statements.
async fn exercise<P: Pool>(world: &World<'_>, inbox: &Inbox<P>, consumer: Consumer) -> Result<()> {
    let without_id = oncebox_harness::NewRecord::new("0").key("other");
    world
        .produce(
            [without_id, record("other", 1)]
                .into_iter()
                .chain(numbered(3, 0..20)),
        )
        .await?;
    let consumer = Running::start(consumer);
    world.wait_for_commit(62).await?;
    assert_eq!(inbox.retry(&Selection::all()).await?, 1);
    eventually("the retry fails", || async {
        Ok(inbox
            .failed(&Selection::all(), 1)
            .await?
            .iter()
            .any(|f| f.attempts == 2))
    })
    .await?;
    assert_eq!(inbox.discard(&Selection::all(), "no id").await?, 1);
    assert_eq!(inbox.discarded(&Selection::all(), 9).await?.len(), 1);
    world.db.wait_for(61, "effects").await?;
    consumer.stop().await?;
    inbox.forget_topic(&world.topic).await?;
    world
        .db
        .execute("update oncebox.inbox set expires_at = now() - interval '1 s'")
        .await?;
    // The record without an id is claimed by its position, and by its content there.
    assert_eq!(inbox.prune().await?.ids, 63);
    Ok(())
}

#[tokio::test]
async fn s2_s4_deadpool_works_behind_pgbouncer_with_only_the_documented_grants() -> Result<()> {
    let world = World::new(2).await?;
    let role = unique_name("inbox");
    let grants = oncebox_migrations::grants(&Schema::default(), Access::Inbox, &role)?;
    world
        .db
        .execute(&format!(
            "create role {role} login password 'secret'; grant insert on effects to {role}"
        ))
        .await?;
    let pooler = PgBouncer::builder(&world.db.database)
        .user(&role, "secret")
        .start()
        .await?;
    let inbox = Inbox::new(
        world
            .db
            .database
            .as_user(&role, "secret")
            .via(pooler.port())
            .pool(5),
        &world.db.name,
    );
    let consumer = world
        .consumer_on(inbox.clone())
        .build_batch(5, script::handle_all)?;

    let refusal = Running::start(consumer.clone()).refusal().await?;
    assert!(
        refusal.to_string().contains("oncebox sql --grants"),
        "{refusal}"
    );
    world.db.execute(&grants).await?;
    exercise(&world, &inbox, consumer).await?;
    for replayed in [false, true] {
        assert_eq!(
            inbox
                .process_request("a", "", async |_| Ok(1))
                .await?
                .replayed,
            replayed
        );
    }
    Ok(())
}

#[tokio::test]
async fn s2_sqlx_works_behind_pgbouncer_without_its_statement_cache() -> Result<()> {
    let world = World::new(2).await?;
    let pooler = PgBouncer::start(&world.db.database).await?;
    let options: PgConnectOptions = world.db.database.via(pooler.port()).url().parse()?;
    let pool =
        sqlx::PgPool::connect_with(options.statement_cache_capacity(0).extra_float_digits(None))
            .await?;
    let inbox = Inbox::new(pool, &world.db.name);
    let consumer = world
        .consumer_on(inbox.clone())
        .build_batch(5, async |tx, messages| {
            let insert =
                sqlx::query("insert into effects (key) select null from generate_series(1, $1)");
            insert
                .bind(messages.len() as i32)
                .execute(&mut **tx)
                .await?;
            Ok(())
        })?;
    exercise(&world, &inbox, consumer).await
}

#[tokio::test]
async fn a_missing_or_unusable_schema_is_named_with_its_fix() -> Result<()> {
    let world = World::new(1).await?;
    let schema = Schema::new("Other-1")?;
    let inbox = world.db.inbox().schema(schema.clone());
    let consumer = world.consumer_on(inbox.clone()).build(script::handle)?;
    let errors = [
        inbox.process("a", async |_| Ok(())).await.unwrap_err(),
        Running::start(consumer.clone()).refusal().await?,
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Setup);
        assert!(
            error
                .to_string()
                .contains("oncebox migrate --schema Other-1"),
            "{error}"
        );
    }

    oncebox_migrations::migrate(&mut world.db.database.connect().await?, &schema).await?;
    world.produce(numbered(1, 0..1)).await?;
    let running = Running::start(consumer.clone());
    world.db.wait_for(1, "\"Other-1\".inbox").await?;
    running.stop().await?;

    world.db.execute("create or replace view \"Other-1\".schema_version as select 99 as version, 99 as oldest_compatible").await?;
    assert!(
        Running::start(consumer)
            .refusal()
            .await?
            .to_string()
            .contains("upgrade oncebox")
    );
    Ok(())
}

#[tokio::test]
async fn inbox_transactions_commit_durably_even_where_the_default_does_not() -> Result<()> {
    let db = Db::new().await?;
    db.execute(&format!(
        "alter database {} set synchronous_commit = off",
        db.database.name()
    ))
    .await?;
    const RECORD: &str =
        "insert into effects (value) values (current_setting('synchronous_commit')::bytea)";
    let pool = db.database.pool(1);
    let inbox = Inbox::new(pool.clone(), "durable");
    inbox
        .process("a", async |tx| Ok(tx.batch_execute(RECORD).await?))
        .await?;
    let consumer =
        without_kafka(inbox).build(async |tx, _| Ok(tx.batch_execute(RECORD).await?))?;
    consumer
        .deliver(Message::new("t", "").with_header("id", "b"))
        .await?;
    pool.get().await?.batch_execute(RECORD).await?;
    assert_eq!(db.values("").await?, ["on", "on", "off"]);
    Ok(())
}

#[tokio::test]
async fn unusable_settings_are_refused_by_name() -> Result<()> {
    let db = Db::new().await?;
    let named = |name: &str| Consumer::builder(Inbox::new(db.database.pool(1), name), "unused");
    let usual = || named("c").topic("t");
    for (builder, cause) in [
        (named("c"), "no topic"),
        (named("").topic("t"), "consumer's name"),
        (named("c").topic("^orders.*"), "cannot name a topic"),
        (usual().concurrency(0), "`concurrency`"),
        (usual().attempts(0), "`attempts`"),
        (usual().buffer(0, 1), "`buffer`"),
        (
            usual().backoff(Duration::from_secs(2), Duration::from_secs(1)),
            "`backoff`",
        ),
        (usual().handler_timeout(Duration::MAX), "`handler_timeout`"),
        (usual().grace_period(Duration::MAX), "`grace_period`"),
        (
            usual().window(Duration::from_secs(8 * 24 * 3600)),
            "retention",
        ),
        (usual().id(IdSource::json("id")), "JSON pointer"),
        (
            usual().kafka_setting("auto.commit.enable", "true"),
            "auto.commit.enable",
        ),
        (
            usual().kafka_setting("sesion.timeout.ms", "1"),
            "`sesion.timeout.ms`: there is no such setting",
        ),
    ] {
        let error = builder.build(script::handle).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(cause),
            "{cause}: {error}"
        );
    }
    Ok(())
}
