//! Work that is done again stages the same ids, and events that differ never share one.

use std::{
    collections::HashSet,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use deadpool_postgres::Transaction;
use oncebox_harness::Postgres;
use oncebox_inbox::{Consumer, Failure, Inbox, Message};
use oncebox_outbox::{Event, Outbox};
use uuid::Uuid;

use crate::world::{Db, Running, World, numbered, record, without_kafka};

/// As the README's, with events that differ in one respect each.
async fn stage(tx: &Transaction<'_>, message: &Message) -> Result<(), Failure> {
    let event = |topic| Event::new(topic, message.payload().unwrap_or_default()).key("k");
    let outbox = Outbox::new();
    outbox.stage(tx, event("a")).await?;
    let more = [
        event("a"),
        event("b"),
        event("a").key("other"),
        event("a").header("type", "t"),
    ];
    outbox.stage_all(tx, more).await?;
    outbox
        .schedule(tx, event("a").after(Duration::from_secs(600)))
        .await?;
    Ok(())
}

/// Takes the ids of all events and timers, and forgets the work as a restore would.
async fn take_ids(db: &Db) -> Result<Vec<Uuid>> {
    let take = "with events as (delete from oncebox.outbox returning seq, id),
            timers as (delete from oncebox.outbox_timer returning seq, id), ids as (delete from oncebox.inbox)
        select id, 0, seq from events union all select id, 1, seq from timers order by 2, 3";
    let rows = db.database.connect().await?.query(take, &[]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

async fn ids_for(db: &Db, message: &Message) -> Result<Vec<Uuid>> {
    let consumer = without_kafka(db.inbox()).build(stage)?;
    consumer.deliver(message.clone()).await?;
    take_ids(db).await
}

fn distinct(lists: &[&[Uuid]]) -> usize {
    lists.concat().into_iter().collect::<HashSet<_>>().len()
}

fn with_id(id: impl ToString) -> Message {
    Message::new("t", "").with_header("id", id.to_string())
}

/// A copy of the database under another name, as a restore or a template gives it.
async fn copy_of(db: &Db) -> Result<Db> {
    let mut copy = Db::new().await?;
    let folder = tempfile::tempdir()?;
    let (mut dump, file) = (db.database.pg_dump()?, folder.path().join("dump"));
    dump.args(["--clean", "--format=custom", "--file"])
        .arg(&file);
    oncebox_harness::run(dump).await?;
    let mut restore = Postgres::program("pg_restore")?;
    restore
        .args(["--clean", "--dbname", &copy.database.url()])
        .arg(&file);
    oncebox_harness::run(restore).await?;
    copy.name.clone_from(&db.name);
    Ok(copy)
}

#[tokio::test]
async fn a_restored_database_stages_the_same_ids_and_another_tenants_does_not() -> Result<()> {
    let db = Db::new().await?;
    let (tenant, parent) = (copy_of(&db).await?, Uuid::now_v7());
    let message = with_id(parent);
    let first = ids_for(&db, &message).await?;
    assert_eq!(ids_for(&copy_of(&db).await?, &message).await?, first);
    let resend = message.clone().with_timestamp(SystemTime::UNIX_EPOCH);
    assert_eq!(ids_for(&db, &resend).await?, first);
    for id in &first {
        assert_eq!(id.get_timestamp(), parent.get_timestamp());
    }

    let number = with_id(1);
    let once = ids_for(&db, &number).await?;
    assert_eq!(ids_for(&db, &number).await?, once);
    let after_its_retention =
        number.with_timestamp(SystemTime::now() + Duration::from_secs(8 * 86_400));
    let others = [
        ids_for(&db, &after_its_retention).await?,
        ids_for(&tenant, &message).await?,
        ids_for(&db, &with_id(Uuid::new_v4())).await?,
    ];
    assert_eq!(distinct(&[&first, &once, &others.concat()]), 30);
    Ok(())
}

#[tokio::test]
async fn a_failed_attempt_and_a_second_transaction_take_no_id_of_the_handlers() -> Result<()> {
    let (db, message) = (Db::new().await?, with_id(Uuid::now_v7()));
    let expected = ids_for(&db, &message).await?;
    let pool = db.database.pool(1);
    let consumer = without_kafka(db.inbox()).build(async move |tx, message| {
        let mut client = pool.get().await?;
        let second = client.transaction().await?;
        Outbox::new()
            .stage(&second, Event::new("a", "").key("k"))
            .await?;
        second.commit().await?;
        stage(tx, message).await?;
        tx.query_one("select from mended", &[]).await?;
        Ok(())
    })?;
    consumer.deliver(message.clone()).await.unwrap_err();
    db.mend().await?;
    consumer.deliver(message).await?;
    let ids = take_ids(&db).await?;
    assert_eq!((&ids[2..], distinct(&[&ids])), (&expected[..], 8));
    Ok(())
}

#[tokio::test]
async fn ids_are_the_same_singly_in_a_shared_transaction_and_in_a_batch_that_names_its_messages()
-> Result<()> {
    let world = World::new(1).await?;
    world.produce(numbered(1, 0..20)).await?;
    let run = async |consumer: Consumer| {
        world.reset_group(0).await?;
        let consumer = Running::start(consumer);
        world.wait_for_commit(20).await?;
        consumer.stop().await?;
        take_ids(&world.db).await
    };
    let single = async |tx: &Transaction<'_>, _: &Message| {
        Outbox::new().stage(tx, Event::new("a", "")).await?;
        Ok(())
    };
    let singly = run(world.consumer().build(single)?).await?;
    assert_eq!(distinct(&[&singly]), 20);
    assert_eq!(
        run(world.consumer().share_transactions(7).build(single)?).await?,
        singly
    );
    let batch = world.consumer().build_batch(9, async |tx, messages| {
        let unnamed = Event::new("a", "");
        Outbox::new().stage(tx, unnamed.clone()).await?;
        let named: Vec<_> = messages
            .iter()
            .map(|one| unnamed.clone().caused_by(one))
            .collect();
        Outbox::new().stage_all(tx, named).await?;
        Ok(())
    });
    let mut batched = run(batch?).await?;
    assert_eq!(distinct(&[&batched]), batched.len());
    batched.retain(|id| singly.contains(id));
    assert_eq!(batched, singly);
    Ok(())
}

#[tokio::test]
async fn process_derives_ids_from_a_uuid_or_on_request_on_either_driver() -> Result<()> {
    let db = Db::new().await?;
    let ids_of = async |inbox: Inbox, id: &str| {
        let event = Event::new("a", "");
        inbox
            .process(id, async |tx| Ok(Outbox::new().stage(tx, event).await?))
            .await?;
        take_ids(&db).await
    };
    let uuid = Uuid::new_v4().to_string();
    let derived = ids_of(db.inbox(), &uuid).await?;
    let sqlx = Inbox::new(sqlx::PgPool::connect(&db.database.url()).await?, &db.name);
    sqlx.process(&uuid, async |tx| {
        let mut nested = sqlx::Acquire::begin(tx).await?;
        Outbox::new()
            .stage(&mut nested, Event::new("a", ""))
            .await?;
        Ok(nested.commit().await?)
    })
    .await?;
    assert_eq!(take_ids(&db).await?, derived);

    assert_ne!(
        ids_of(db.inbox(), "1").await?,
        ids_of(db.inbox(), "1").await?
    );
    let asked = || db.inbox().derive_event_ids();
    assert_eq!(ids_of(asked(), "1").await?, ids_of(asked(), "1").await?);

    let ids_of_request = async |body: &str| {
        let handler =
            async |tx: &Transaction<'_>| Ok(Outbox::new().stage(tx, Event::new("a", "")).await?);
        db.inbox().process_request(&uuid, body, handler).await?;
        take_ids(&db).await
    };
    assert_eq!(ids_of_request("x").await?, ids_of_request("x").await?);
    assert_ne!(ids_of_request("x").await?, ids_of_request("y").await?);
    Ok(())
}

#[tokio::test]
async fn a_rerun_repeats_the_event_ids_or_gives_new_ones_under_the_same_keys() -> Result<()> {
    let world = World::new(1).await?;
    world.produce([record("k", "order")]).await?;
    let consumer = Running::start(world.consumer().build(async |tx, message| {
        let keys = format!(
            "{} {}",
            message.idempotency_key(),
            message.derive_id("charge")
        );
        tx.execute(
            "insert into effects (value) values ($1)",
            &[&keys.as_bytes()],
        )
        .await?;
        let named = Event::new("paid", "").id(message.derive_id("paid"));
        Outbox::new()
            .stage_all(tx, [Event::new("shipped", ""), named])
            .await?;
        Ok(())
    })?);
    world.wait_for_commit(1).await?;
    let mut seen = Vec::new();
    for (flag, says) in [
        ("", "--new-event-ids"),
        ("--new-event-ids", "Idempotency keys stay the same"),
        ("--new-ids", "providers and other consumers act again"),
    ] {
        let command = format!("reprocess --consumer NAME --all --wait {flag}");
        let output = world.oncebox(&command).await?;
        assert!(
            output.contains(says) && !output.contains("nobody is charged"),
            "{output}"
        );
        let count = |what| world.db.number(what);
        let keys = count("select count(distinct value) from effects").await?;
        seen.push((
            keys,
            count("select count(distinct id) from oncebox.outbox").await?,
        ));
    }
    assert_eq!(seen, [(1, 2), (1, 4), (2, 6)]);
    consumer.stop().await
}
