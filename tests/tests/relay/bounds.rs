//! Memory, work per poll and table size do not grow with the backlog.

use anyhow::Result;
use oncebox_harness::Postgres;

use crate::rig::{Rig, check_once};

/// Looks at one row only, however many dead or held ones lie before it.
const LAST_STAGED_IS_GONE: &str =
    "not exists (select from oncebox.outbox where seq = (select lastval()))";

/// Bypasses `stage`, which is too slow for a million rows in a test.
fn bulk(topic: &str, key: &str, payload: &str, rows: u32) -> String {
    format!(
        "insert into oncebox.outbox (id, topic, key, payload)
        select gen_random_uuid(), '{topic}', {key}, {payload} from generate_series(1, {rows}) n"
    )
}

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
        where query ~ 'relay_(claim|fetch|settle|restamp)[(]' and calls >= 20",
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
