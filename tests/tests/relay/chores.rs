//! Reading the gauges and pruning, while the server is slow or the relay cannot lead.

use std::time::{Duration, Instant};

use anyhow::Result;
use oncebox_harness::{Postgres, eventually, free_port};

use crate::rig::{FROM_OTHER_SESSIONS, Rig, http_get, metric};

const WATCH: Duration = Duration::from_secs(12);

async fn until_oldest_pending_exceeds(port: u16, seconds: f64) -> Result<()> {
    eventually("the gauge shows an old event", || async {
        let age = metric(port, "oncebox_outbox_oldest_pending_seconds").await?;
        Ok(age.is_some_and(|age| age > seconds))
    })
    .await
}

/// Makes each reading of the gauges run `statement`, and find an event that is a day old.
async fn on_each_reading(rig: &Rig<'_>, statement: &str) -> Result<()> {
    rig.sql(&format!(
        "create or replace function oncebox.relay_oldest_pending(first_seq bigint default 0) returns float8
            language plpgsql as $$ begin {statement}; return 86400; end $$"
    ))
    .await
}

/// The relay then reconnects for each try.
async fn refuse_the_lease(rig: &Rig<'_>) -> Result<()> {
    rig.sql(
        "create function refuse() returns trigger language plpgsql as
            $$ begin perform pg_sleep(0.3); raise 'no lease today'; end $$;
        create trigger refuse before update on oncebox.relay_lease execute function refuse()",
    )
    .await
}

/// A claim and a firing of timers can both be waiting, so one more connection is all that is left.
#[tokio::test]
async fn a_relay_that_waits_for_its_earlier_backends_keeps_its_gauges_on_one_connection()
-> Result<()> {
    let postgres = Postgres::builder().setting("log_connections", "on");
    let postgres = postgres.start().await?;
    let (rig, port) = (Rig::on_postgres(&postgres).await?, free_port()?);
    let topic = rig.kafka.topic(1).await?;
    // Keeping events this briefly makes the chores due every second.
    let flags = format!("--lease 1s --timeout 5s --keep-published 1s --listen 127.0.0.1:{port}");
    let relay = rig.leader(&flags).await?;
    rig.sql("set synchronous_commit = local").await?;

    postgres.set("synchronous_standby_names", "absent").await?;
    relay
        .wait_for_log("an earlier statement has not ended")
        .await?;
    let login = format!(" database={}", rig.database.name());
    let logins = || anyhow::Ok(postgres.log()?.matches(&login).count());
    let logins_before = logins()?;
    rig.stage(&topic, 0..1).await?;
    until_oldest_pending_exceeds(port, 5.0).await?;
    assert_eq!(logins()?, logins_before);

    postgres.set("synchronous_standby_names", "").await?;
    rig.expect_once(&topic, 1).await?;
    eventually("the chores connect again", || async {
        Ok(logins()? > logins_before + 2)
    })
    .await
}

#[tokio::test]
async fn a_relay_that_waits_for_its_earlier_backends_reads_its_gauges_no_more_often() -> Result<()>
{
    let postgres = Postgres::start().await?;
    let rig = Rig::on_postgres(&postgres).await?;
    on_each_reading(&rig, "raise log 'gauges read'").await?;
    let relay = rig.leader("--lease 1s --timeout 5s").await?;
    postgres.set("synchronous_standby_names", "absent").await?;
    relay
        .wait_for_log("an earlier statement has not ended")
        .await?;

    let readings = || anyhow::Ok(postgres.log()?.matches("gauges read").count() as u64);
    let (started, before) = (Instant::now(), readings()?);
    eventually("two more readings", || async {
        Ok(readings()? >= before + 2)
    })
    .await?;
    let (taken, allowed) = (readings()? - before, 1 + started.elapsed().as_secs() / 9);
    assert!(taken <= allowed, "{taken} in {:?}", started.elapsed());
    Ok(())
}

#[tokio::test]
async fn slow_readings_do_not_pile_up_while_a_relay_keeps_reconnecting() -> Result<()> {
    let (rig, port) = (Rig::new().await?, free_port()?);
    let role = rig.database.with_own_role().await?;
    on_each_reading(&rig, "perform pg_sleep(10)").await?;
    refuse_the_lease(&rig).await?;
    let guest = rig.at(role.clone()).await?;
    let relay = guest.relay(&format!("--listen 127.0.0.1:{port}"))?;
    relay.wait_for_log("no lease today").await?;

    let most = role.most_backends(&rig.database, WATCH).await?;
    assert!(most <= 3, "{most} backends");
    until_oldest_pending_exceeds(port, 3600.0).await
}

#[tokio::test]
async fn the_gauges_go_on_and_pruning_stops_when_the_schema_has_become_too_new() -> Result<()> {
    let (rig, port) = (Rig::new().await?, free_port()?);
    let topic = rig.kafka.topic(1).await?;
    let flags = format!("--lease 60s --keep-published 1s --listen 127.0.0.1:{port}");
    let _relay = rig.leader(&flags).await?;
    rig.sql("create or replace view oncebox.schema_version as select 999 as version, 999 as oldest_compatible")
        .await?;
    rig.sql(&format!(
        "select pg_terminate_backend(pid) {FROM_OTHER_SESSIONS}"
    ))
    .await?;
    eventually("the relay says why it has stopped", || async {
        Ok(http_get(port, "/health").await?.1.contains("too new"))
    })
    .await?;

    rig.stage(&topic, 0..1).await?;
    rig.sql(
        "insert into oncebox.outbox_published (published_at, staged_at, id, topic)
            values (now() - interval '1 day', now(), gen_random_uuid(), 't')",
    )
    .await?;
    until_oldest_pending_exceeds(port, 3.0).await?;
    let kept: i64 = rig
        .value("select count(*) from oncebox.outbox_published")
        .await?;
    assert_eq!(kept, 1);
    Ok(())
}

#[tokio::test]
async fn the_gauges_are_read_again_after_a_reconnect_cuts_pruning_short() -> Result<()> {
    let (rig, port) = (Rig::new().await?, free_port()?);
    rig.sql(
        "create sequence steps;
        create or replace function oncebox.relay_prune(period interval, after_number bigint, most integer)
            returns bigint language sql as $$ select nextval('public.steps') from pg_sleep(0.001) $$",
    )
    .await?;
    let _relay = rig
        .leader(&format!(
            "--lease 3s --keep-published 1s --listen 127.0.0.1:{port}"
        ))
        .await?;
    rig.until("(select is_called from steps)").await?;

    on_each_reading(&rig, "null").await?;
    refuse_the_lease(&rig).await?;
    until_oldest_pending_exceeds(port, 3600.0).await
}

#[tokio::test]
async fn pruning_takes_smaller_steps_until_they_fit_the_statement_timeout() -> Result<()> {
    let rig = Rig::new().await?;
    rig.sql(&format!(
        "insert into oncebox.outbox_published (published_at, staged_at, id, topic)
            select now() - interval '1 day', now(), gen_random_uuid(), 't' from generate_series(1, 2000);
        create function dawdle() returns trigger language plpgsql as
            $$ begin perform pg_sleep(60) from gone having count(*) > 1500; return null; end $$;
        create trigger dawdle after delete on oncebox.outbox_published
            referencing old table as gone execute function dawdle();
        alter database {} set statement_timeout = '1s'",
        rig.database.name()
    ))
    .await?;
    let _relay = rig.relay("--keep-published 1s")?;
    rig.until("not exists (select from oncebox.outbox_published)")
        .await
}
