//! Many timers at once: due, dead, large or slow to fire.

use anyhow::Result;
use oncebox_harness::Postgres;
use serde_json::Value;

use super::sql::{scheduling, until_fired};
use crate::rig::{Rig, noise};

#[tokio::test]
async fn a_crowd_never_fills_the_outbox_ahead_of_live_events() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(2).await?;
    rig.sql(&scheduling(&topic, 0..20_000, "now()")).await?;
    rig.sql(
        "create table queue (events bigint);
        create function note() returns trigger language plpgsql as
            $$ begin insert into queue select count(*) from oncebox.outbox; return null; end $$;
        create trigger note after insert on oncebox.outbox execute function note()",
    )
    .await?;
    let _relay = rig.relay("--batch-events 600")?;
    until_fired(&rig).await?;
    rig.expect_once(&topic, 20_000).await?;
    // Two batches on their way, one to settle, and one to claim.
    let longest: i64 = rig.value("select max(events) from queue").await?;
    assert!((100..=4 * 600).contains(&longest), "{longest}");
    Ok(())
}

#[tokio::test]
async fn firings_get_smaller_for_large_timers_and_for_a_slow_server() -> Result<()> {
    let rig = Rig::new().await?;
    let (small, large) = (rig.kafka.topic(1).await?, rig.kafka.topic(1).await?);
    rig.sql(&format!(
        "select oncebox.schedule('{large}', 'k', {}, now()) from generate_series(1, 20);
        {};
        create function crawl() returns trigger language plpgsql as $$ begin
            assert (select coalesce(sum(length(payload)), 0) from fired) < 4000000;
            if (select count(*) from fired) > 1000 then perform pg_sleep(60); end if;
            return null;
        end $$;
        create trigger crawl after insert on oncebox.outbox referencing new table as fired execute function crawl();
        alter database {} set statement_timeout = 1500",
        noise(900_000),
        scheduling(&small, 0..5000, "now()"),
        rig.database.name()
    ))
    .await?;
    let relay = rig.relay("")?;
    until_fired(&rig).await?;
    rig.expect_once(&small, 5000).await?;
    assert_eq!(rig.published(&large, 20).await?.len(), 20);
    assert!(relay.log().contains("statement timeout"), "{}", relay.log());
    Ok(())
}

/// The buffers that a statement reads.
async fn buffers(rig: &Rig<'_>, statement: &str) -> Result<i64> {
    let explained: Value = rig
        .value(&format!(
            "explain (analyze, buffers, format json) {statement}"
        ))
        .await?;
    let of = |kind: &str| {
        explained[0]["Plan"][format!("Shared {kind} Blocks")]
            .as_i64()
            .unwrap()
    };
    Ok(of("Hit") + of("Read"))
}

#[tokio::test]
async fn no_statistics_and_no_old_snapshot_make_timers_read_more() -> Result<()> {
    let postgres = Postgres::builder()
        .setting("autovacuum", "off")
        .start()
        .await?;
    let look = "update hint set value = (select to_json(look) from oncebox.relay_find_due_timers(value) look)";
    let only_look = "select look from hint, oncebox.relay_find_due_timers(value) look";
    let fire = "update hint set value = (select next_hint from oncebox.relay_fire_timers(value, 5000, 1000000))";
    for (before, after) in [("", "analyze"), ("", ""), ("vacuum analyze", "")] {
        let rig = Rig::on_postgres(&postgres).await?;
        rig.sql("create table hint as select null::json as value")
            .await?;
        rig.sql(before).await?;
        // Plans are cached from here on.
        rig.sql(&format!(
            "{fire}; {}; select oncebox.cancel('0')",
            scheduling("t", 0..1, "now()")
        ))
        .await?;
        rig.sql(&scheduling("t", 0..20_000, "now() + '1 day'"))
            .await?;
        rig.sql(look).await?;
        let usual = buffers(&rig, only_look).await?;

        let old = rig.database.connect().await?;
        old.batch_execute("begin isolation level repeatable read; select")
            .await?;
        rig.sql(&scheduling("t", 20_000..50_000, "now()")).await?;
        rig.sql(after).await?;
        let cancel = "select oncebox.cancel(n::text) from generate_series(20000, 29999) n";
        assert!(buffers(&rig, cancel).await? < 10_000 * 10);
        // One stays locked, at the very start of the crowd.
        let open = rig.database.connect().await?;
        open.batch_execute("begin; select oncebox.cancel('30000')")
            .await?;
        for _ in 0..5 {
            let firing = buffers(&rig, fire).await?;
            assert!(firing < 5000 * 20, "{before}/{after}: {firing}");
        }
        assert_eq!(rig.count("outbox").await?, 19_999);
        open.batch_execute("commit").await?;
        // A timer from long ago does not send the look back over the dead rows either.
        rig.sql(&format!(
            "{look}; {}",
            scheduling("t", 0..1, "'2000-01-01'")
        ))
        .await?;
        assert!(buffers(&rig, only_look).await? < usual + 40);
        rig.sql(fire).await?;
        rig.sql(look).await?;
        let strained = buffers(&rig, only_look).await?;
        assert!(
            strained <= 2 * usual,
            "{before}/{after}: {strained} against {usual}"
        );
        assert_eq!(rig.count("outbox").await?, 20_000);
    }
    Ok(())
}
