//! Memory, connections, work per poll and table size do not grow with the backlog, and each limit holds.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::Postgres;
use oncebox_inbox::Inbox;
use oncebox_outbox::{Event, Outbox};
use oncebox_relay::{Fleet, Relay, RelayBuilder};

use crate::rig::{Rig, bulk, check_once};

/// Looks at one row only, however many dead or held ones lie before it.
const LAST_STAGED_IS_GONE: &str =
    "not exists (select from oncebox.outbox where seq = (select lastval()))";

#[tokio::test]
async fn r10_gigabytes_of_large_events_drain_in_under_100_mb() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig
        .kafka
        .topic_with(2, &[("max.message.bytes", "9000000")])
        .await?;
    // Stored compressed, so that the test writes little. The relay still gets every byte.
    rig.sql("create table sample as select repeat('x', 1000000)::bytea as large, repeat('x', 8388600)::bytea as largest").await?;
    rig.sql(&bulk(&topic, "null", "repeat('x', 256)::bytea", 70_000))
        .await?;
    rig.sql(&bulk(
        &topic,
        "n::text::bytea",
        "(select large from sample)",
        1800,
    ))
    .await?;
    rig.sql(&bulk(
        &topic,
        "n::text::bytea",
        "(select largest from sample)",
        30,
    ))
    .await?;
    let port = oncebox_harness::free_port()?;
    let relay = rig.relay(&format!("--listen 127.0.0.1:{port}"))?;
    rig.until("not exists (select from oncebox.outbox)").await?;
    // This unoptimised build has far more code than a release, which has under 20 MB of it resident.
    let data = relay.peak_rss()? - relay.code_rss()?;
    assert!(data < 80_000_000, "the relay's data reached {data} bytes");
    let bytes = crate::rig::metric(port, "oncebox_relay_published_bytes_total").await?;
    assert!(bytes.is_some_and(|bytes| bytes > 2_000_000_000.0));
    Ok(())
}

/// A server that counts the buffers which the relay's polls touch.
async fn counting_server() -> Result<Postgres> {
    Postgres::builder()
        .setting("shared_preload_libraries", "pg_stat_statements")
        .setting("fsync", "off")
        .start()
        .await
}

/// Buffers for each of the relay's statements, while twenty events trickle through.
async fn buffers_per_statement(rig: &Rig<'_>) -> Result<f64> {
    let topic = rig.kafka.topic(1).await?;
    rig.sql("create extension if not exists pg_stat_statements; select pg_stat_statements_reset()")
        .await?;
    for number in 0..20 {
        rig.sql(&format!("select oncebox.stage('{topic}', 'k', '{number}')"))
            .await?;
        rig.until(LAST_STAGED_IS_GONE).await?;
    }
    check_once(&rig.kafka.wait_for_records(&topic, 20).await?, 0..20)?;
    rig.value(
        "select max((shared_blks_hit + shared_blks_read)::float8 / calls) from pg_stat_statements
        where query ~ 'relay_(claim_lane|fetch|settle|restamp)[(]' and calls >= 20",
    )
    .await
}

#[tokio::test]
async fn r11_a_poll_stays_cheap_while_an_old_snapshot_keeps_a_million_dead_rows() -> Result<()> {
    let postgres = counting_server().await?;
    let rig = Rig::on_postgres(&postgres).await?;
    let topic = rig.kafka.topic(2).await?;
    let _relay = rig.leader("").await?;
    let holder = rig.database.connect().await?;
    holder
        .batch_execute("begin isolation level repeatable read; select pg_current_xact_id()")
        .await?;
    let before = buffers_per_statement(&rig).await?;

    rig.sql(&bulk(&topic, "null", "null", 1_000_000)).await?;
    rig.until(LAST_STAGED_IS_GONE).await?;
    let after = buffers_per_statement(&rig).await?;
    // The dead rows fill more than 10,000 buffers. Taller indexes account for a few.
    assert!(after < before + 40.0, "{before} buffers became {after}");
    Ok(())
}

#[tokio::test]
async fn a_million_events_behind_a_held_key_cost_other_keys_nothing() -> Result<()> {
    let postgres = counting_server().await?;
    let rig = Rig::on_postgres(&postgres).await?;
    let topic = rig.kafka.topic(1).await?;
    let _relay = rig.leader("").await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'stuck', 'v', partition => 3)"
    ))
    .await?;
    rig.until("exists (select from oncebox.outbox_held_event)")
        .await?;
    let before = buffers_per_statement(&rig).await?;

    rig.sql(&bulk(&topic, "'stuck'", "null", 1_000_000)).await?;
    rig.stage(&topic, 0..1).await?;
    check_once(&rig.kafka.wait_for_records(&topic, 1).await?, 0..1)?;
    let after = buffers_per_statement(&rig).await?;
    assert!(after < before + 40.0, "{before} buffers became {after}");
    Ok(())
}

#[tokio::test]
async fn under_steady_load_the_table_reuses_its_space() -> Result<()> {
    // The server's own thresholds would never vacuum, so only the table's settings can.
    let postgres = Postgres::builder()
        .setting("autovacuum_naptime", "1s")
        .setting("autovacuum_vacuum_threshold", "100000000")
        .setting("autovacuum_vacuum_insert_threshold", "-1")
        .start()
        .await?;
    let rig = Rig::on_postgres(&postgres).await?;
    let topic = rig.kafka.topic(1).await?;
    let _relay = rig.leader("").await?;
    let mut sizes = Vec::new();
    for _ in 0..4 {
        rig.sql(&bulk(&topic, "null", "repeat('x', 256)::bytea", 6000))
            .await?;
        sizes.push(
            rig.value::<i64>("select pg_relation_size('oncebox.outbox')")
                .await?,
        );
        rig.until("not exists (select from oncebox.outbox)").await?;
        rig.until("pg_relation_size('oncebox.outbox') < 100000")
            .await?;
    }
    assert!(sizes[3] < sizes[0] * 2, "{sizes:?}");
    Ok(())
}

#[tokio::test]
async fn ten_batches_of_backlog_take_no_more_connections() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(2).await?;
    let leading = rig.at(rig.database.with_own_role().await?).await?;
    let standing = rig.at(rig.database.with_own_role().await?).await?;
    // Each second brings a round of chores.
    let flags = "--keep-published 1s --lease 1h";
    let _leader = leading.leader(flags).await?;
    let standby = standing.relay(flags)?;
    standby.wait_for_log("standing by").await?;
    rig.sql(&bulk(&topic, "null", "null", 300_000)).await?;
    let watch = Duration::from_secs(3);
    let most = tokio::try_join!(
        leading.database.most_backends(&rig.database, watch),
        standing.database.most_backends(&rig.database, watch),
    )?;
    // One of each role's is the test's own.
    assert!(matches!(most, (3..=4, 2..=3)), "{most:?}");
    Ok(())
}

#[test]
fn each_setting_is_taken_up_to_its_limit_and_no_further() {
    type Set = fn(RelayBuilder, u64) -> RelayBuilder;
    let limits: [(&str, Set, u64, u64); 5] = [
        ("name", |r, n| r.name("n".repeat(n as usize)), 1, 200),
        ("lease", |r, n| r.lease(Duration::from_secs(n)), 1, 3600),
        ("timeout", |r, n| r.timeout(Duration::from_secs(n)), 1, 300),
        ("events", |r, n| r.batch_events(n as u32), 1, 1_000_000),
        ("byte", |r, n| r.batch_bytes(n), 1, 1 << 30),
    ];
    // Building connects to nothing.
    let (url, brokers) = ("postgres://relay@127.0.0.1:1/shop", "127.0.0.1:1");
    for (what, set, least, most) in limits {
        let build = |value| set(Relay::builder(url, brokers), value).build().map(drop);
        assert!(build(least).is_ok() && build(most).is_ok(), "{what}");
        for value in [least - 1, most + 1, most * 10] {
            let error = build(value).unwrap_err().to_string();
            assert!(error.contains(what), "{value}: {error}");
        }
    }
    for (length, is_taken) in [(0, false), (200, true), (201, false), (2000, false)] {
        let fleet = Fleet::builder("n".repeat(length), brokers).build();
        assert_eq!(fleet.is_ok(), is_taken, "{length}");
    }
}

#[tokio::test]
async fn a_call_of_over_256_mib_is_refused_whole_and_the_longest_topic_is_taken() -> Result<()> {
    let mut rig = Rig::new().await?;
    let outbox = Outbox::new().max_event_bytes(8 << 20);
    let events = || (0..33).map(|_| Event::new("t", vec![0; 8 << 20]));
    let tx = rig.client.transaction().await?;
    let timers = events().map(|event| event.after(Duration::from_secs(60)));
    for error in [
        outbox.stage_all(&tx, events()).await.unwrap_err(),
        outbox.schedule_all(&tx, timers).await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("takes 268435456"), "{error}");
    }
    outbox.stage(&tx, Event::new("t".repeat(249), "v")).await?;
    tx.batch_execute("select oncebox.stage(repeat('t', 249), 'k', 'v')")
        .await?;
    tx.commit().await?;
    let counts = (rig.count("outbox").await?, rig.count("outbox_timer").await?);
    assert_eq!(counts, (2, 0));
    Ok(())
}

#[tokio::test]
async fn a_consumers_name_may_have_200_bytes_and_a_schemas_63() -> Result<()> {
    let mut rig = Rig::new().await?;
    for (letters, is_taken) in [(0, false), (100, true), (101, false), (1000, false)] {
        let name = "é".repeat(letters);
        let inbox = Inbox::new(rig.database.pool(1), &name);
        let from_rust = inbox.process("rust", async |_| Ok(())).await;
        let from_sql = rig
            .sql(&format!("select oncebox.claim('{name}', 'sql')"))
            .await;
        assert_eq!(
            [from_rust.is_ok(), from_sql.is_ok()],
            [is_taken; 2],
            "{letters}"
        );
    }
    oncebox_migrations::migrate(&mut rig.client, &"s".repeat(63).parse()?).await?;
    assert!(
        "s".repeat(64)
            .parse::<oncebox_migrations::Schema>()
            .is_err()
    );
    Ok(())
}
