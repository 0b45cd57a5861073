//! When timers fire, and in what order.

use anyhow::Result;
use oncebox_harness::{PgBouncer, Postgres, Replication, unique_name};

use super::sql::{scheduling, until_fired};
use crate::rig::{BRISK, Rig, check_once, payloads};

#[tokio::test]
async fn a_key_fires_by_due_time_then_as_scheduled_and_never_early() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let _relay = rig.leader("").await?;
    rig.sql(&format!(
        "create table due as select payload, name, now() + delay::interval as at from (values
            ('5', null, '2.0005 s'), ('replaced', 'x', '1 s'), ('2', null, '1 s'), ('3', null, '1 s'), ('4', 'x', '1 s'),
            ('1', null, '-1 s'), ('0', null, '-2000 years'), ('far', null, '1 h')) t (payload, name, delay);
        select oncebox.schedule('{topic}', 'k', payload, at, name => name) from due"
    ))
    .await?;
    until_fired(&rig).await?;

    let records = rig.published(&topic, 6).await?;
    assert_eq!(payloads(&records), ["0", "1", "2", "3", "4", "5"]);
    // A timer from the past gets the moment of firing too.
    let earliest = "select array_agg(floor(date_part('epoch', greatest(at,
        (select at + '1 s' from due where payload = '1'))) * 1000)::bigint order by payload) from due";
    for (record, earliest) in records.iter().zip(rig.value::<Vec<i64>>(earliest).await?) {
        assert!(
            record.timestamp >= earliest,
            "{record:?} is before {earliest}"
        );
    }
    assert_eq!(rig.count("outbox_timer").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_timer_is_published_as_the_same_event_would_be_staged() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(3).await?;
    let rest = "headers => '[[\"h\", \"v\"], [\"h\", null]]', partition => 2,
        id => '00000000-0000-0000-0000-000000000007'";
    for (key, payload) in [
        ("7", "decode('00ff', 'hex')"),
        ("''", "null"),
        ("null", "'{\"a\":1}'::jsonb"),
    ] {
        rig.sql(&format!(
            "select oncebox.stage('{topic}', {key}, {payload}, {rest});
            select oncebox.schedule('{topic}', {key}, {payload}, now(), {rest})"
        ))
        .await?;
    }
    let _relay = rig.relay("--delivery at-least-once")?;
    let records = rig.kafka.wait_for_records(&topic, 6).await?;
    let parts = records
        .into_iter()
        .map(|r| (r.key, r.payload, r.headers, r.partition));
    let mut parts: Vec<_> = parts.collect();
    parts.sort();
    assert!(parts.chunks(2).all(|pair| pair[0] == pair[1]), "{parts:?}");
    Ok(())
}

#[tokio::test]
async fn a_locked_or_uncommitted_timer_delays_no_other_and_fires_once_it_is_free() -> Result<()> {
    // The relay's list of timers to look at again has room for 100.
    for count in [3, 250] {
        let rig = Rig::new().await?;
        let topic = rig.kafka.topic(2).await?;
        let (undone, done, late) = (
            rig.database.connect().await?,
            rig.database.connect().await?,
            rig.database.connect().await?,
        );
        rig.sql(&scheduling(&topic, -1..count, "now()")).await?;
        let cancel =
            format!("begin; select oncebox.cancel(n::text) from generate_series(0, {count} - 1) n");
        undone.batch_execute(&cancel).await?;
        done.batch_execute("begin; select oncebox.cancel('-1')")
            .await?;
        let uncommitted = scheduling(&topic, 1000..1000 + count, "now() - interval '1 day'");
        late.batch_execute(&format!("begin; savepoint s; {uncommitted}"))
            .await?;

        let _relay = rig.relay("")?;
        let others = rig.kafka.topic(1).await?;
        for n in 2000..2003 {
            rig.sql(&scheduling(&others, n..n + 1, "now()")).await?;
            rig.kafka
                .wait_for_records(&others, n as usize - 1999)
                .await?;
        }
        assert_eq!(rig.kafka.read_committed(&topic).await?.len(), 0);

        undone.batch_execute("rollback").await?;
        rig.expect_once(&topic, count).await?;
        done.batch_execute("commit").await?;
        late.batch_execute("commit").await?;
        until_fired(&rig).await?;
        let records = rig.kafka.read_committed(&topic).await?;
        check_once(&records, (0..count).chain(1000..1000 + count))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_crash_or_a_freeze_around_a_firing_loses_and_repeats_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(2).await?;
    let flags = format!("{BRISK} --batch-events 30");
    rig.sql(&scheduling(&topic, 0..2000, "now()")).await?;
    let frozen = rig.struck_relay("SIGSTOP:fired:2", &flags).await?;
    for fault in [
        "SIGKILL:fired:3",
        "SIGKILL:claimed:2",
        "SIGKILL:committed:2",
    ] {
        rig.struck_relay(fault, &flags).await?;
    }
    let _relay = rig.leader(&flags).await?;
    frozen.thaw()?;
    until_fired(&rig).await?;
    rig.expect_once(&topic, 2000).await
}

#[tokio::test]
async fn a_refusal_amid_a_firing_loses_and_repeats_no_timer() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let _relay = rig.leader("").await?;
    for round in 0..20 {
        let timer = scheduling(&topic, round..round + 1, "now()");
        let refused =
            format!("select oncebox.stage('{topic}', 'bad {round}', 'v', partition => 1)");
        rig.sql(&format!("{refused}; {timer}")).await?;
        rig.until(&format!(
            "(select count(*) from oncebox.outbox_held_event) > {round} and not exists (select from oncebox.outbox_timer)"
        ))
        .await?;
    }
    let records = rig.kafka.wait_for_records(&topic, 20).await?;
    check_once(&records, 0..20)
}

#[tokio::test]
async fn timers_that_a_hidden_failover_brings_back_fire_again() -> Result<()> {
    let primary = Postgres::start().await?;
    let rig = Rig::on_postgres(&primary).await?;
    let topic = rig.kafka.topic(1).await?;
    let replica = primary.replica(Replication::Asynchronous).await?;
    let pooler = PgBouncer::start(&rig.database).await?;
    // A long lease and no batch, so that the stamp is the same on both servers.
    let _relay = rig.via(pooler.port()).await?.leader("--lease 10m").await?;
    rig.stage(&topic, 0..1).await?;
    rig.published(&topic, 1).await?;
    let locker = rig.database.connect().await?;
    rig.sql(&scheduling(&topic, 1..2, "now() + interval '3 s'"))
        .await?;
    locker
        .batch_execute("begin; select oncebox.cancel('1')")
        .await?;
    replica.catch_up_with(&primary).await?;
    replica.stop().await?;
    locker
        .batch_execute("commit; create table passed as select now() + '3.5 s' as at")
        .await?;
    rig.until("now() > at from passed").await?;

    pooler.console("PAUSE").await?;
    primary.crash().await?;
    replica.restart().await?;
    replica.promote().await?;
    // So that the new server's transaction ids give nothing away.
    let promoted = rig.via(replica.port()).await?;
    for _ in 0..20 {
        promoted.sql("select pg_current_xact_id()").await?;
    }
    pooler.retarget(replica.port()).await?;
    pooler.console("RESUME").await?;
    promoted.expect_once(&topic, 2).await
}

#[tokio::test]
async fn a_fault_of_the_timers_is_named_and_does_not_stop_other_events() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, role) = (rig.kafka.topic(1).await?, unique_name("relay"));
    let grants = rig
        .oncebox(&format!("sql --grants --access relay --role {role}"))
        .await?;
    rig.sql(&format!(
        "create role {role} login password 'p'; {grants}; revoke insert on oncebox.outbox from {role}"
    ))
    .await?;
    rig.sql(&scheduling(&topic, 50..51, "now()")).await?;
    let relay = rig.at(rig.database.as_user(&role, "p")).await?.relay("")?;
    relay.wait_for_log("sql --grants").await?;
    rig.stage(&topic, 0..50).await?;
    rig.expect_once(&topic, 50).await?;

    rig.sql(&grants).await?;
    rig.expect_once(&topic, 51).await
}

#[tokio::test]
async fn a_lock_on_the_timers_stops_no_other_event() -> Result<()> {
    // As by `create index` and by `vacuum full`.
    for mode in ["share", "access exclusive"] {
        let rig = Rig::new().await?;
        let topic = rig.kafka.topic(1).await?;
        rig.sql(&scheduling(&topic, 50..51, "now()")).await?;
        let locker = rig.database.connect().await?;
        locker
            .batch_execute(&format!("begin; lock oncebox.outbox_timer in {mode} mode"))
            .await?;
        // Longer than the test waits, so no statement may sit the lock out.
        let _relay = rig.relay("--timeout 5m")?;
        for n in 0..2 {
            rig.stage(&topic, n * 25..(n + 1) * 25).await?;
            rig.expect_once(&topic, (n + 1) * 25).await?;
        }
        locker.batch_execute("commit").await?;
        rig.expect_once(&topic, 51).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_timer_that_is_moved_by_hand_fires() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    rig.sql(&scheduling(&topic, 0..2, "now() + n * interval '1 day'"))
        .await?;
    let _relay = rig.relay("")?;
    rig.expect_once(&topic, 1).await?;
    rig.sql("update oncebox.outbox_timer set due_at = now() - interval '1 h'")
        .await?;
    rig.expect_once(&topic, 2).await
}
