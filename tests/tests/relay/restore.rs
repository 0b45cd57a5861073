//! The database is copied, or goes back in time.

use anyhow::Result;
use oncebox_admin::Admin;
use oncebox_harness::{PgBouncer, Postgres, Replication, eventually, run, scratch_folder};

use crate::rig::{BRISK, Rig, check_once, first_arrivals, staging};

async fn copy<'a>(rig: &Rig<'a>, to: &Postgres, dump_flags: &[&str]) -> Result<Rig<'a>> {
    let folder = scratch_folder("dump")?;
    let dump = folder.path().join("dump.sql");
    run(rig
        .database
        .pg_dump()?
        .args(dump_flags)
        .arg("-f")
        .arg(&dump))
    .await?;
    let copy = rig.at(to.database().await?).await?;
    run(copy.database.psql()?.arg("-f").arg(&dump)).await?;
    Ok(copy)
}

#[tokio::test]
async fn r2_pending_events_survive_a_dump_into_a_fresh_cluster() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(2).await?;
    // So that the old rows' transaction ids lie in the new cluster's future.
    rig.sql(
        "do $$ begin for i in 1..3000 loop perform pg_current_xact_id(); commit; end loop; end $$",
    )
    .await?;
    rig.stage(&topic, 0..500).await?;
    rig.struck_relay(
        "SIGKILL:committed:2",
        &format!("{BRISK} --batch-events 100"),
    )
    .await?;

    let fresh = Postgres::start().await?;
    let restored = copy(&rig, &fresh, &[]).await?;
    restored.stage(&topic, 500..700).await?;
    let _relay = restored.leader("").await?;
    restored.stage(&topic, 700..800).await?;
    restored.expect_once(&topic, 800).await
}

#[tokio::test]
async fn a_schema_only_copy_works_under_a_name_of_its_own() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let empty = copy(&rig, Postgres::shared().await?, &["--schema-only"]).await?;
    empty.stage(&topic, 0..5).await?;
    let _relay = empty.relay("")?;
    empty.expect_once(&topic, 5).await?;
    let name = "select default_name from oncebox.relay_lease";
    assert_ne!(
        empty.value::<String>(name).await?,
        rig.value::<String>(name).await?
    );
    Ok(())
}

#[tokio::test]
async fn a_relay_works_on_while_a_test_suite_s_cleaner_empties_every_table() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let _relay = rig.leader(BRISK).await?;
    let clean = "do $$ begin execute (
        select 'truncate ' || string_agg('oncebox.' || tablename, ', ') || ' restart identity'
        from pg_tables where schemaname = 'oncebox'); end $$";
    for round in 0..4 {
        rig.stage(&topic, round * 5..round * 5 + 5).await?;
        rig.expect_once(&topic, round * 5 + 5).await?;
        // The cleaner locks the tables one by one, and so can lose a deadlock.
        eventually("the tables are emptied", || async {
            rig.sql(clean).await.map(|()| true)
        })
        .await?;
    }
    Ok(())
}

/// The replica has events 0..100 as pending, and never learns of 100..300, which were published.
/// It then hands the same row numbers to 300..600.
async fn fail_over(pooled: bool) -> Result<()> {
    let primary = Postgres::start().await?;
    let rig = Rig::on_postgres(&primary).await?;
    let topic = rig.kafka.topic(2).await?;
    let replica = primary.replica(Replication::Asynchronous).await?;
    let pooler = PgBouncer::start(&rig.database).await?;
    let url = match pooled {
        true => rig.database.via(pooler.port()).url(),
        false => format!(
            "postgres://postgres@{},{}/{}",
            primary.address(),
            replica.address(),
            rig.database.name()
        ),
    };
    // A long lease, so that no renewal meets the failover first.
    let relay = rig
        .leader(&format!("--lease 10m --database-url {url}"))
        .await?;
    rig.stage(&topic, -1..0).await?;
    rig.published(&topic, 1).await?;

    relay.freeze()?;
    rig.stage(&topic, 0..100).await?;
    replica.catch_up_with(&primary).await?;
    replica.stop().await?;
    relay.thaw()?;
    rig.stage(&topic, 100..300).await?;
    rig.published(&topic, 301).await?;

    if pooled {
        // The relay's connections stay open throughout, and it sees no error.
        pooler.console("PAUSE").await?;
    }
    primary.crash().await?;
    replica.restart().await?;
    replica.promote().await?;
    let promoted = rig.via(replica.port()).await?;
    promoted.stage(&topic, 300..600).await?;
    if pooled {
        pooler.retarget(replica.port()).await?;
        pooler.console("RESUME").await?;
    }
    promoted
        .until("not exists (select from oncebox.outbox)")
        .await?;
    promoted.sql(&staging(&topic, 600..610)).await?;
    let records = promoted.published(&topic, 711).await?;
    check_once(&first_arrivals(records), -1..610)
}

#[tokio::test]
async fn r3_after_a_lossy_failover_every_surviving_event_goes_out() -> Result<()> {
    fail_over(false).await
}

#[tokio::test]
async fn r3_the_same_behind_a_pooler_that_hides_the_failover() -> Result<()> {
    fail_over(true).await
}

/// The replica knows the lease's stamp, and nothing of the numbers and transaction ids that came after.
#[tokio::test]
async fn r3_numbers_that_a_hidden_failover_hands_out_again_are_not_passed_over() -> Result<()> {
    let primary = Postgres::start().await?;
    let rig = Rig::on_postgres(&primary).await?;
    let topic = rig.kafka.topic(1).await?;
    let replica = primary.replica(Replication::Asynchronous).await?;
    let pooler = PgBouncer::start(&rig.database).await?;
    let url = rig.database.via(pooler.port()).url();
    let rollbacks = |count, what| {
        format!("do $$ begin for i in 1..{count} loop perform {what}; rollback; end loop; end $$")
    };

    // This holds up the term's first poll.
    let (gate, close) = (
        rig.database.connect().await?,
        "begin; lock oncebox.outbox_held_event",
    );
    gate.batch_execute(close).await?;
    let _relay = rig.relay(&format!("--lease 10m --database-url {url}"))?;
    rig.until(
        "exists (select from pg_stat_activity where wait_event_type = 'Lock' and query ~ 'relay_claim_lane')",
    )
    .await?;
    replica.catch_up_with(&primary).await?;
    replica.stop().await?;
    rig.sql(&rollbacks(100, "oncebox.stage('t', 'k', 'v')"))
        .await?;
    gate.batch_execute(&format!("commit; {close}; commit"))
        .await?;

    pooler.console("PAUSE").await?;
    primary.crash().await?;
    replica.restart().await?;
    replica.promote().await?;
    let promoted = rig.via(replica.port()).await?;
    promoted.stage(&topic, 0..10).await?;
    promoted
        .sql(&rollbacks(200, "pg_current_xact_id()"))
        .await?;
    pooler.retarget(replica.port()).await?;
    pooler.console("RESUME").await?;
    promoted.expect_once(&topic, 10).await
}

#[tokio::test]
async fn a_copy_that_publishes_beside_its_original_is_named_as_the_cause() -> Result<()> {
    let original = Rig::new().await?;
    let topic = original.kafka.topic(1).await?;
    let twin = copy(&original, Postgres::shared().await?, &[]).await?;
    let ports = [oncebox_harness::free_port()?, oncebox_harness::free_port()?];
    let listen = |port| format!("--listen 127.0.0.1:{port}");
    let relays = [
        original.leader(&listen(ports[0])).await?,
        twin.leader(&listen(ports[1])).await?,
    ];
    let complaint = "another outbox, perhaps a copy of this database";
    let complainer = || {
        relays
            .iter()
            .position(|relay| relay.log().contains(complaint))
    };
    oncebox_harness::eventually("a relay names its rival", || async {
        original.stage(&topic, 0..1).await?;
        twin.stage(&topic, 0..1).await?;
        Ok(complainer().is_some())
    })
    .await?;
    let (status, body) = crate::rig::http_get(ports[complainer().unwrap()], "/health").await?;
    assert!(status == 503 && body.contains(complaint), "{status} {body}");
    Ok(())
}

#[tokio::test]
async fn data_copied_into_a_migrated_schema_is_published() -> Result<()> {
    let (old, new) = (Rig::new().await?, Rig::new().await?);
    let topic = old.kafka.topic(1).await?;
    old.stage(&topic, 0..20).await?;
    old.struck_relay("SIGKILL:committed:1", &format!("{BRISK} --batch-events 5"))
        .await?;
    let folder = scratch_folder("dump")?;
    let dump = folder.path().join("data.sql");
    run(old
        .database
        .pg_dump()?
        .args([
            "--data-only",
            "--exclude-table=oncebox.schema_history",
            "-f",
        ])
        .arg(&dump))
    .await?;
    run(new.database.psql()?.arg("-f").arg(&dump)).await?;
    assert_eq!(new.count("relay_lease").await?, 2);
    // The status is that of the row which a relay will keep.
    let name = "select default_name from oncebox.relay_lease";
    let admin = Admin::builder(&new.database.url()).build()?;
    assert_eq!(
        admin.status().await?.relay.default_name,
        Some(old.value(name).await?)
    );
    let _relay = new.relay("")?;
    new.expect_once(&topic, 20).await
}
