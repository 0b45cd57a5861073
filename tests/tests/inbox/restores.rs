//! A database that goes back in time, and offsets that change behind the consumer's back.

use anyhow::Result;
use oncebox_harness::{PgBouncer, Postgres, Replication, eventually, run, scratch_folder};
use oncebox_inbox::ErrorKind;
use rdkafka::admin::AdminOptions;

use crate::{
    script,
    world::{Running, World, numbered},
};

pub(crate) const BACK_UP: &str = "
    create table saved_effects as table effects;
    create table saved_ids as table oncebox.inbox;
    create table saved_offsets as table oncebox.inbox_offsets";
pub(crate) const RESTORE: &str = "
    truncate effects, oncebox.inbox, oncebox.inbox_offsets;
    insert into effects overriding system value table saved_effects;
    insert into oncebox.inbox table saved_ids;
    insert into oncebox.inbox_offsets table saved_offsets";

/// Runs a consumer until two keys have had `values`.
async fn consume(world: &World<'_>, values: std::ops::Range<usize>) -> Result<()> {
    let consumer = world.start()?;
    world.produce(numbered(2, values.clone())).await?;
    world.wait_for_commit(2 * values.end as i64).await?;
    consumer.stop().await
}

#[tokio::test]
async fn i11_work_missing_from_a_restored_database_is_redone() -> Result<()> {
    let world = World::new(1).await?;
    consume(&world, 0..10).await?;
    world.db.execute(BACK_UP).await?;
    consume(&world, 10..20).await?;
    world.db.execute(RESTORE).await?;
    consume(&world, 20..30).await?;
    world.db.assert_numbered(2, 30).await
}

#[tokio::test]
async fn i11_a_restore_under_a_running_consumer_is_noticed() -> Result<()> {
    let world = World::new(1).await?;
    consume(&world, 0..10).await?;
    world.db.execute(BACK_UP).await?;
    let consumer = world.start()?;
    world.produce(numbered(2, 10..20)).await?;
    world.wait_for_commit(40).await?;
    eventually("the restore gets its locks", || async {
        world.db.execute(RESTORE).await.map(|()| true)
    })
    .await?;
    world.db.wait_for(40, "effects").await?;
    world.db.assert_numbered(2, 20).await?;

    // New messages that come at once must not pass the work that is to be redone.
    eventually("the restore gets its locks", || async {
        world.db.execute(RESTORE).await.map(|()| true)
    })
    .await?;
    world.produce(numbered(2, 20..30)).await?;
    world.db.wait_for(60, "effects").await?;
    consumer.stop().await?;
    world.db.assert_numbered(2, 30).await
}

#[tokio::test]
async fn i11_a_running_consumer_waits_until_a_dump_is_restored_in_full() -> Result<()> {
    let world = World::new(1).await?;
    let (database, folder) = (&world.db.database, scratch_folder("dump")?);
    consume(&world, 0..5).await?;
    let sections = ["pre-data", "data", "post-data"];
    for section in sections {
        let mut dump = database.pg_dump()?;
        dump.args(["--schema", "oncebox", "--section", section, "--file"]);
        run(dump.arg(folder.path().join(section))).await?;
    }
    world
        .db
        .execute("create table kept as table effects")
        .await?;
    let service = world.service(&[])?;
    world.produce(numbered(2, 5..10)).await?;
    world.wait_for_commit(20).await?;

    let drop_all =
        "drop schema oncebox cascade; delete from effects where n not in (select n from kept)";
    eventually("the restore gets its locks", || async {
        world.db.execute(drop_all).await.map(|()| true)
    })
    .await?;
    world.produce(numbered(2, 10..15)).await?;
    for section in sections {
        run(database
            .psql()?
            .arg("--file")
            .arg(folder.path().join(section)))
        .await?;
        if section == "pre-data" {
            service.wait_for_log("is being restored").await?;
        }
    }
    world.wait_for_commit(30).await?;
    world.db.assert_numbered(2, 15).await
}

#[tokio::test]
async fn i11_a_failover_behind_a_pooler_redoes_the_lost_work_in_order() -> Result<()> {
    let primary = Postgres::start().await?;
    let mut world = World::on_postgres(&primary, 1).await?;
    let replica = primary.replica(Replication::Asynchronous).await?;
    let pooler = PgBouncer::start(&world.db.database).await?;
    let inbox = world.db.inbox_via(pooler.port(), 4);
    let consumer = Running::start(world.consumer_on(inbox).build(script::handle)?);
    world.produce(numbered(2, 0..10)).await?;
    world.wait_for_commit(20).await?;
    replica.catch_up_with(&primary).await?;
    replica.stop().await?;
    world.produce(numbered(2, 10..20)).await?;
    world.wait_for_commit(40).await?;

    // The consumer's connections stay open, and its next messages arrive during the switch.
    pooler.console("PAUSE").await?;
    primary.crash().await?;
    replica.restart().await?;
    replica.promote().await?;
    world.db.move_to(world.db.database.via(replica.port()));
    assert_eq!(world.db.count("effects").await?, 20);
    world.produce(numbered(2, 20..30)).await?;
    pooler.retarget(replica.port()).await?;
    pooler.console("RESUME").await?;

    world.wait_for_commit(60).await?;
    consumer.stop().await?;
    world.db.assert_numbered(2, 30).await
}

#[tokio::test]
async fn i11_a_start_that_would_skip_work_is_refused_until_the_offsets_are_reset() -> Result<()> {
    let world = World::new(1).await?;
    consume(&world, 0..5).await?;
    world.db.execute(BACK_UP).await?;
    consume(&world, 5..10).await?;
    world.delete_records_below(14).await?;

    for (restore, cause) in [
        (RESTORE, "Kafka has deleted the records below 14"),
        ("truncate oncebox.inbox_offsets", "no trace"),
    ] {
        world.db.execute(restore).await?;
        let refusal = world.start()?.refusal().await?;
        assert_eq!(refusal.kind(), ErrorKind::Setup);
        assert!(
            refusal.to_string().contains(cause) && refusal.to_string().contains("--reset-offsets"),
            "{refusal}"
        );
        assert_eq!(
            (world.committed().await?, world.db.count("effects").await?),
            (20, 10)
        );
    }
    world.reset_group(14).await?;
    consume(&world, 10..11).await?;
    assert_eq!(
        world.db.values("k0").await?,
        ["0", "1", "2", "3", "4", "7", "8", "9", "10"]
    );
    Ok(())
}

#[tokio::test]
async fn an_operator_can_move_the_group_forward_or_back() -> Result<()> {
    let world = World::new(1).await?;
    consume(&world, 0..1).await?;
    world.produce(numbered(2, 1..2)).await?;
    world.reset_group(4).await?;
    consume(&world, 2..3).await?;
    assert_eq!(world.db.values("k0").await?, ["0", "2"]);
    world.reset_group(0).await?;
    consume(&world, 3..4).await?;
    assert_eq!(world.db.values("k0").await?, ["0", "2", "1", "3"]);
    Ok(())
}

async fn expire_group(world: &World<'_>) -> Result<()> {
    eventually("the group is deleted", || async {
        Ok(world
            .kafka
            .admin()?
            .delete_groups(&[&world.db.name], &AdminOptions::new())
            .await?[0]
            .is_ok())
    })
    .await
}

#[tokio::test]
async fn a_group_without_offsets_is_refused_if_nothing_identifies_the_topic() -> Result<()> {
    let world = World::new(1).await?;
    consume(&world, 0..2).await?;
    world
        .db
        .execute("update oncebox.inbox_offsets set topic_id = null")
        .await?;
    expire_group(&world).await?;
    let refusal = world.start()?.refusal().await?.to_string();
    assert!(
        refusal.contains("--to-offset 4") && refusal.contains("--to-earliest"),
        "{refusal}"
    );
    world.reset_group(4).await?;
    consume(&world, 2..3).await?;
    world.db.assert_numbered(2, 3).await
}

#[tokio::test]
async fn a_group_without_offsets_resumes_from_postgres_unless_the_topic_is_new() -> Result<()> {
    let world = World::new(1).await?;
    let now = std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64;
    // Timestamps say nothing about order: the first records are the latest.
    let dated = |values, time| numbered(2, values).map(move |record| record.timestamp(time));
    world.produce(dated(0..4, now + 1_800_000)).await?;
    consume(&world, 4..5).await?;
    // As after a long stop: the group has expired, and the oldest ids are pruned.
    world.db.execute("delete from oncebox.inbox").await?;
    expire_group(&world).await?;
    consume(&world, 5..6).await?;
    world.db.assert_numbered(2, 6).await?;

    world.kafka.delete_topic(&world.topic).await?;
    world.kafka.create_topic(&world.topic, 1, &[]).await?;
    world.wait_for_commit(0).await?;
    world.produce(dated(6..20, now - 3_600_000)).await?;
    world.consume_until(28).await?;
    world.db.assert_numbered(2, 20).await
}
