//! A statement that is too slow gives way to smaller ones, and no statistics make one slow.

use anyhow::Result;
use oncebox_harness::Postgres;

use crate::rig::{Rig, check_once};

/// Makes any statement that keeps more than `rows` events outlast `statement_timeout`, however fast
/// the machine is.
fn slow_beyond(rows: u32) -> String {
    format!(
        "create function crawl() returns trigger language plpgsql as $$ begin
            if (select count(*) from kept) > {rows} then perform pg_sleep(60); end if;
            return null;
        end $$;
        create trigger crawl after insert on oncebox.outbox_published
            referencing new table as kept for each statement execute function crawl();
        do $$ begin
            execute format('alter database %I set statement_timeout = 1500', current_database());
        end $$"
    )
}

#[tokio::test]
async fn a_batch_that_kafka_has_is_settled_in_parts_that_fit_the_statement_timeout() -> Result<()> {
    for delivery in ["exactly-once", "at-least-once"] {
        let rig = Rig::new().await?;
        let topic = rig.kafka.topic(2).await?;
        rig.stage(&topic, 0..20_000).await?;
        // Gaps, so that parts begin and end inside runs and between them.
        rig.sql("select setval('oncebox.outbox_seq_seq', 21000)")
            .await?;
        rig.stage(&topic, 20_000..20_003).await?;
        rig.sql("select setval('oncebox.outbox_seq_seq', 22000)")
            .await?;
        rig.stage(&topic, 20_003..40_000).await?;
        rig.sql(&slow_beyond(5000)).await?;

        let relay = rig.relay(&format!("--keep-published 1h --delivery {delivery}"))?;
        rig.expect_once(&topic, 40_000).await?;
        assert!(relay.log().contains("statement timeout"), "{}", relay.log());
        let kept = "select array_agg(convert_from(payload, 'UTF8')::integer order by number) from oncebox.outbox_published";
        assert!(rig.value::<Vec<i32>>(kept).await?.into_iter().eq(0..40_000));
        assert_eq!(rig.count("relay_batch").await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_successor_goes_on_with_a_batch_that_is_half_settled() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(2).await?;
    rig.stage(&topic, 0..30_000).await?;
    rig.sql(&slow_beyond(2000)).await?;
    let first = rig.relay("--keep-published 1h --lease 1s")?;
    rig.until("(select count(*) from oncebox.outbox_published) > 10000")
        .await?;
    first.kill().await?;
    let _second = rig.relay("--keep-published 1h")?;
    rig.expect_once(&topic, 30_000).await?;
    assert_eq!(rig.count("outbox_published").await?, 30_000);
    Ok(())
}

/// Drains 60,000 events that two transactions staged in turns, and returns the buffers that took.
async fn buffers_for_a_drain(postgres: &Postgres, before: &str, between: &str) -> Result<i64> {
    let rig = Rig::on_postgres(postgres).await?;
    let (topic, missing) = (rig.kafka.topic(2).await?, rig.kafka.topic_name());
    rig.sql("create extension pg_stat_statements").await?;
    // A quiet outbox: its pages are there, and its rows are gone.
    rig.stage(&topic, 0..2000).await?;
    rig.sql("delete from oncebox.outbox").await?;
    rig.sql(before).await?;

    let insert = |seqs: &str| {
        format!(
            "insert into oncebox.outbox (seq, id, topic, key, payload, partition) overriding system value
            select 10000 + n, gen_random_uuid(), case when n % 500 = 1 then '{missing}' || n else '{topic}' end,
                n::text::bytea, n::text::bytea, case when n % 500 = 2 then 9 end
            from generate_series(0, 59999) n where {seqs}"
        )
    };
    let late = rig.database.connect().await?;
    rig.sql("select setval('oncebox.outbox_seq_seq', 70000)")
        .await?;
    // In this order the primary key gets larger than the index on `xid`, which tempts the planner.
    rig.sql(&insert("n % 100 < 10")).await?;
    late.batch_execute(&format!("begin; {}", insert("n % 100 >= 10")))
        .await?;
    rig.sql(between).await?;
    let relay = rig.relay("--keep-published 1h")?;
    rig.until("exists (select from oncebox.outbox_published)")
        .await?;
    late.batch_execute("commit").await?;
    let good = || (0..60_000).filter(|n| !matches!(n % 500, 1 | 2));
    check_once(
        &rig.kafka.wait_for_records(&topic, good().count()).await?,
        good(),
    )?;
    rig.until("(select count(*) from oncebox.outbox_published) = 59760")
        .await?;
    relay.terminate().await?;
    rig.oncebox(&format!("failed discard --topic {topic} --reason test"))
        .await?;
    assert_eq!(rig.count("outbox_discarded").await?, 120);
    rig.value(
        "select sum(shared_blks_hit + shared_blks_read)::bigint from pg_stat_statements
        where query ~ '(relay_[a-z_]+|end_holds)[(]' and dbid = (select oid from pg_database where datname = current_database())",
    )
    .await
}

#[tokio::test]
async fn a_drain_reads_no_more_buffers_under_stale_statistics() -> Result<()> {
    let postgres = Postgres::builder()
        .setting("shared_preload_libraries", "pg_stat_statements")
        .setting("autovacuum", "off")
        .setting("fsync", "off")
        .start()
        .await?;
    let one_row = "select oncebox.stage('t', 'k', 'v'); analyze; delete from oncebox.outbox";
    for (state, before, between) in [
        ("fresh", "", "analyze"),
        ("never analyzed", "", ""),
        ("analyzed when empty", "analyze", ""),
        ("vacuumed when empty", "vacuum (analyze, truncate off)", ""),
        ("truncated when empty", "vacuum analyze", ""),
        ("analyzed with one row", one_row, ""),
    ] {
        let buffers = buffers_for_a_drain(&postgres, before, between).await?;
        println!("{state}: {buffers} buffers");
        // Keeping and deleting an event takes about six. One scan of an index for each run takes sixty.
        assert!((60_000..600_000).contains(&buffers), "{state}: {buffers}");
    }
    Ok(())
}
