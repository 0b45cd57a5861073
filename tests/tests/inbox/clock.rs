//! Postgres's clock steps, and neither a retention nor an effect's time is cut short.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Postgres, eventually, run};
use oncebox_inbox::{Inbox, Message, Outcome};
use tokio::sync::Semaphore;

use crate::{
    script,
    world::{Db, Running, World, numbered, record, without_kafka},
};

const EIGHT_DAYS: i64 = 8 * 24 * 3600;
const BRIEF: Duration = Duration::from_secs(1);

async fn is_new(inbox: &Inbox, id: &str) -> Result<bool> {
    Ok(inbox.process(id, async |_| Ok(())).await? != Outcome::Duplicate)
}

/// Shows that pruning is at work, and not merely stopped.
async fn until_a_brief_id_is_pruned(inbox: &Inbox) -> Result<()> {
    let brief = inbox.clone().retention(BRIEF);
    let id = uuid::Uuid::new_v4().to_string();
    assert!(is_new(&brief, &id).await?);
    eventually("an id that has had its time is pruned", || async {
        inbox.prune().await?;
        is_new(&brief, &id).await
    })
    .await
}

#[tokio::test]
async fn a_step_ahead_prunes_no_id_early_whoever_prunes() -> Result<()> {
    let postgres = Postgres::builder().own_clock().start().await?;
    let dbs = try_join_all((0..3).map(|_| Db::on(&postgres))).await?;
    let [running, restarted, never_pruned] = &dbs[..] else {
        unreachable!()
    };
    let pruner = running.inbox();
    for db in &dbs {
        assert!(is_new(&db.inbox(), "before").await?);
        db.execute(
            "insert into oncebox.inbox_attempts select consumer, 't', 0, 0, 1 from oncebox.inbox",
        )
        .await?;
    }
    pruner.prune().await?;
    run(restarted.cli(&["prune"])).await?;

    for offset in [EIGHT_DAYS, 0, 50 * EIGHT_DAYS] {
        postgres.offset_clock(offset).await?;
        pruner.prune().await?;
        run(restarted.cli(&["prune"])).await?;
        never_pruned.inbox().prune().await?;
        for db in &dbs {
            assert!(!is_new(&db.inbox(), "before").await?, "at {offset}");
            assert_eq!(db.count("oncebox.inbox_attempts").await?, 1);
        }
        until_a_brief_id_is_pruned(&pruner).await?;
    }
    Ok(())
}

/// To a new process, this is how a step of both clocks looks, and how a break does.
async fn move_both_clocks(db: &Db, days: i32) -> Result<()> {
    db.execute(&format!(
        "update oncebox.inbox set expires_at = expires_at - interval '{days} days',
            handled_at = handled_at - interval '{days} days';
        update oncebox.clock_look set seen_ms = seen_ms - {days} * 864e5, witness_ms = witness_ms - {days} * 864e5;
        update oncebox.clock_skip set from_ms = from_ms - {days} * 864e5, to_ms = to_ms - {days} * 864e5"
    ))
    .await
}

#[tokio::test]
async fn a_new_process_whose_own_clock_has_stepped_too_vouches_for_little() -> Result<()> {
    // Steps that are corrected, however many, and a step after a long break.
    for steps in [[8, -8].repeat(8), vec![8, 8]] {
        let db = Db::new().await?;
        assert!(is_new(&db.inbox(), "before").await?);
        db.inbox().prune().await?;
        for (place, days) in steps.iter().enumerate() {
            move_both_clocks(&db, *days).await?;
            assert_eq!(db.inbox().prune().await?.ids, 0, "{:?}", &steps[..=place]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_daily_job_comes_to_be_believed_although_each_run_looks_twice() -> Result<()> {
    let db = Db::new().await?;
    assert!(is_new(&db.inbox(), "before").await?);
    db.inbox().prune().await?;
    // Its first four runs count for under a day together.
    for day in 1..=11 {
        move_both_clocks(&db, 1).await?;
        let inbox = db.inbox();
        let pruned = inbox.prune().await?.ids + inbox.prune().await?.ids;
        assert_eq!(pruned, u64::from(day == 11), "on day {day}");
    }
    Ok(())
}

#[tokio::test]
async fn a_rerun_passes_over_nothing_that_was_handled_while_the_clock_was_ahead() -> Result<()> {
    let postgres = Postgres::builder().own_clock().start().await?;
    let world = World::on_postgres(&postgres, 1).await?;
    for (offset, number) in [(3600, 1_u8), (EIGHT_DAYS, 2)] {
        postgres.offset_clock(offset).await?;
        world.produce([record("k", number)]).await?;
        world.consume_until(number.into()).await?;
    }
    postgres.offset_clock(0).await?;
    let asked = world.json("reprocess --consumer NAME --all").await?;

    // By the time of the search, the first seems to have been handled since the request.
    postgres.offset_clock(7200).await?;
    let consumer = Running::start(world.consumer().build(script::handle)?);
    let resume = format!("--resume {}", asked["id"].as_str().unwrap());
    world.reprocess(&resume).await?;
    assert_eq!(world.db.values("k").await?, ["1", "2", "1", "2"]);
    consumer.stop().await
}

#[tokio::test]
async fn an_id_that_is_claimed_while_the_clock_is_behind_gets_its_retention() -> Result<()> {
    let postgres = Postgres::builder().own_clock().start().await?;
    let (seen, unseen) = tokio::try_join!(Db::on(&postgres), Db::on(&postgres))?;
    let inboxes = [seen.inbox(), unseen.inbox()];
    try_join_all(inboxes.iter().map(Inbox::prune)).await?;

    postgres.offset_clock(-EIGHT_DAYS).await?;
    inboxes[0].prune().await?;
    for (db, inbox) in [&seen, &unseen].into_iter().zip(&inboxes) {
        assert!(is_new(inbox, "from Rust").await?);
        let consumer = without_kafka(inbox.clone()).build(async |_, _| Ok(()))?;
        consumer
            .deliver(Message::new("t", "").with_header("id", "consumed"))
            .await?;
        db.execute(&format!("select oncebox.claim('{}', 'from SQL')", db.name))
            .await?;
    }
    postgres.offset_clock(0).await?;
    for inbox in &inboxes {
        until_a_brief_id_is_pruned(inbox).await?;
        for id in ["from Rust", "from SQL", "consumed"] {
            assert!(!is_new(inbox, id).await?, "{id}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_consumer_skips_resends_after_a_step_and_one_that_stopped_in_it_keeps_its_ids()
-> Result<()> {
    let postgres = Postgres::builder().own_clock().start().await?;
    let world = World::on_postgres(&postgres, 1).await?;
    world.produce(numbered(10, 0..10)).await?;
    world.consume_until(100).await?;

    postgres.offset_clock(EIGHT_DAYS).await?;
    // Its retention makes it prune every second.
    let inbox = world.db.inbox().retention(BRIEF);
    let consumer = Running::start(world.consumer_on(inbox).build(script::handle)?);
    world.produce([record("brief", 0)]).await?;
    world.wait_for_commit(101).await?;
    eventually("the brief id is pruned", || async {
        Ok(world.db.count("oncebox.inbox where id = 'brief/0'").await? == 0)
    })
    .await?;
    world.produce(numbered(10, 0..10)).await?;
    world.wait_for_commit(201).await?;
    consumer.stop().await?;
    assert_eq!(world.db.count("effects").await?, 101);

    postgres.offset_clock(0).await?;
    Inbox::new(world.db.database.pool(1), "another")
        .prune()
        .await?;
    let ahead = "oncebox.inbox_offsets where caught_up_at > now()";
    assert_eq!(world.db.count(ahead).await?, 0);
    Ok(())
}

#[tokio::test]
async fn an_at_most_once_effect_holds_its_key_for_its_time_whatever_the_clock_does() -> Result<()> {
    let postgres = Postgres::builder().own_clock().start().await?;
    let world = World::on_postgres(&postgres, 1).await?;
    let may_end = Arc::new(Semaphore::new(0));
    let gate = may_end.clone();
    let consumer = Running::start(world.consumer().build_at_most_once(async move |message| {
        if message.key() == Some(b"slow") {
            gate.acquire().await?.forget();
        }
        Ok(())
    })?);
    world.produce([record("slow", 0)]).await?;
    let running = "oncebox.inbox_set_aside where key = 'slow' and holds";
    world.db.wait_for(1, running).await?;

    // An attempt whose consumer has died, and had asked for three seconds.
    let abandon = "
        insert into oncebox.inbox_set_aside (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, headers)
        select consumer, 'dead', 'dead', true, 'failed', 0, topic, 0, 0, '' from oncebox.inbox_offsets;
        select oncebox.inbox_change_set_aside(max(seq), 'in_doubt', true, 1, 3000, '', 1, true) from oncebox.inbox_set_aside";
    let released = "oncebox.inbox_set_aside where id = 'dead' and not holds";
    postgres.offset_clock(EIGHT_DAYS).await?;
    world.db.execute(abandon).await?;
    world.db.wait_for(1, released).await?;
    assert_eq!(world.db.count(running).await?, 1);
    may_end.add_permits(1);
    world.wait_for_commit(1).await?;
    consumer.stop().await?;

    world.db.execute(abandon).await?;
    postgres.offset_clock(-3600).await?;
    let consumer = Running::start(world.consumer().build_at_most_once(async |_| Ok(()))?);
    world.db.wait_for(2, released).await?;
    assert_eq!(world.db.failed().await?.len(), 2);
    consumer.stop().await
}
