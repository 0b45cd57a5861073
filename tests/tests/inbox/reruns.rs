//! `oncebox reprocess`: which messages run again, and how.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use oncebox_harness::{NewRecord, Process};
use oncebox_inbox::{IdSource, Message};
use serde_json::{Value, json};

use crate::{
    script,
    world::{Running, World, numbered, record},
};

fn counts<const N: usize>(outcome: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| outcome[name].as_u64().unwrap_or(u64::MAX))
}

fn minutes_ago(minutes: i64) -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - minutes * 60_000
}

#[tokio::test]
async fn each_handled_message_runs_once_more_in_order_and_its_copies_do_not() -> Result<()> {
    let world = World::new(3).await?;
    let running = Running::start(world.consumer().build_batch(7, script::handle_all)?);
    let first = || numbered(4, 0..20).map(|record| record.timestamp(1_000_000));
    // A resend has the same timestamp, and a producer's own retry has another.
    world
        .produce(first().chain(first()).chain(numbered(4, 0..20)))
        .await?;
    world.wait_for_commit(240).await?;
    world
        .exits(2, "reprocess --consumer NAME --topic TOPIC")
        .await?;

    let forecast = world
        .json("reprocess --consumer NAME --key k1 --dry-run")
        .await?;
    assert_eq!(counts(&forecast, ["messages", "duplicates"]), [20, 40]);
    assert_eq!(world.db.count("oncebox.inbox_rerun").await?, 0);
    let rerun = world.reprocess("--topic TOPIC --key k1").await?;
    assert_eq!(
        counts(&rerun, ["messages", "duplicates", "queued"]),
        [20, 40, 0]
    );
    let once: Vec<_> = (0..20).map(|value| value.to_string()).collect();
    assert_eq!(world.db.values("k1").await?, [&once[..], &once].concat());
    assert_eq!(world.db.count("effects").await?, 100);

    // These are only the later copies.
    assert_eq!(
        counts(
            &world.reprocess("--since 1h").await?,
            ["messages", "duplicates"]
        ),
        [0, 80]
    );
    assert_eq!(world.reprocess("--until 1h").await?["messages"], 80);
    assert_eq!(world.reprocess("--id k2/7").await?["messages"], 1);
    assert_eq!(
        world.db.values("k2").await?,
        [&once[..], &once, &["7".into()]].concat()
    );
    world.produce(first()).await?;
    world.wait_for_commit(320).await?;
    assert_eq!(world.db.count("effects").await?, 181);
    running.stop().await
}

#[tokio::test]
async fn what_was_not_handled_at_the_request_runs_once_or_not_at_all() -> Result<()> {
    let world = World::new(1).await?;
    world.produce([record("before the start", 1)]).await?;
    let builder = || world.consumer().start_at_end().attempts(100_000);
    let running = Running::start(builder().build(script::handle)?);
    world.db.wait_for(1, "oncebox.inbox_offsets").await?;
    let rejected = |key| record(key, 1).header("do", "reject");
    let failing = record("failing", 1).header("do", "fail");
    // The last is handled above the committed offset.
    let records = [
        rejected("discarded"),
        rejected("retried"),
        failing,
        record("a", 1),
    ];
    world.produce(records).await?;
    world.db.wait_for(1, "effects").await?;
    world.wait_for_commit(3).await?;
    world
        .oncebox("failed discard --consumer NAME --key discarded --reason test")
        .await?;
    running.stop().await?;

    world.produce([record("a", 2)]).await?;
    let asked = world.json("reprocess --consumer NAME --all").await?;
    assert_eq!(
        asked["problem"],
        "no instance of the consumer is known to run"
    );
    // The search gets no turn until all of those have been handled.
    let mut lock = world.db.database.connect().await?;
    let lock = lock.transaction().await?;
    lock.batch_execute("select from oncebox.inbox_rerun for update")
        .await?;
    world.db.mend().await?;
    world.oncebox("failed retry --consumer NAME --all").await?;
    let running = Running::start(builder().build(script::handle)?);
    world.db.wait_for(4, "effects").await?;
    lock.rollback().await?;

    let rerun = world
        .reprocess(&format!("--resume {}", asked["id"].as_str().unwrap()))
        .await?;
    let names = ["messages", "not_reached", "not_handled", "never_read"];
    assert_eq!(counts(&rerun, names), [1, 3, 1, 1]);
    assert_eq!(world.db.values("a").await?, ["1", "2", "1"]);
    assert_eq!(world.db.count("effects").await?, 5);
    running.stop().await
}

#[tokio::test]
async fn a_windows_dropped_copies_stay_dropped_also_once_its_ids_are_pruned() -> Result<()> {
    let world = World::new(1).await?;
    let alert = |minute: i64| {
        let record = NewRecord::new(minute.to_string()).key("disk").id("full");
        record.timestamp(minutes_ago(200) + minute * 60_000)
    };
    world.produce([0, 5, 31, 40, 70].map(alert)).await?;
    let builder = world.consumer().window(Duration::from_secs(30 * 60));
    let running = Running::start(builder.build(script::handle)?);
    world.wait_for_commit(5).await?;

    let names = ["messages", "duplicates", "forgotten"];
    assert_eq!(
        counts(&world.reprocess("--since 198m").await?, names),
        [2, 2, 0]
    );
    world.db.execute("delete from oncebox.inbox").await?;
    let forecast = world
        .json("reprocess --consumer NAME --all --dry-run")
        .await?;
    assert_eq!(counts(&forecast, names), [3, 2, 3]);
    assert_eq!(counts(&world.reprocess("--all").await?, names), [3, 2, 3]);
    let values = ["0", "31", "70", "31", "70", "0", "31", "70"];
    assert_eq!(world.db.values("disk").await?, values);
    running.stop().await
}

#[tokio::test]
async fn keys_and_derived_ids_stay_the_same_unless_new_ones_are_asked_for() -> Result<()> {
    let world = World::new(1).await?;
    let builder = world
        .consumer()
        .id(IdSource::custom(|m| m.payload().map(Vec::from)));
    let running = Running::start(builder.build(async |tx, message: &Message| {
        let (key, id) = (message.idempotency_key(), message.derive_id("event"));
        let seen = format!("{} {key} {id}", message.is_rerun());
        tx.execute(
            "insert into effects (key, value) values ('seen', $1)",
            &[&seen.as_bytes()],
        )
        .await?;
        Ok(())
    })?);
    world
        .produce([NewRecord::new("one"), NewRecord::new("one")])
        .await?;
    world.wait_for_commit(2).await?;
    assert_eq!(
        world
            .json("reprocess --consumer NAME --id one --dry-run")
            .await?["exact"],
        false
    );
    for flags in [
        "--id one",
        "--id one --new-ids",
        "--id one --new-ids",
        "--id two",
    ] {
        world.reprocess(flags).await?;
    }

    let seen = world.db.values("seen").await?;
    let seen: Vec<Vec<_>> = seen.iter().map(|line| line.split(' ').collect()).collect();
    let [first, same, new, newer] = &seen[..] else {
        panic!("{seen:?}")
    };
    assert_eq!([first[0], same[0], new[0]], ["false", "true", "true"]);
    assert_eq!(first[1..], same[1..]);
    for part in [1, 2] {
        assert!(new[part] != first[part] && new[part] != newer[part]);
    }
    running.stop().await
}

#[tokio::test]
async fn a_keys_live_messages_and_its_reruns_wait_for_each_other() -> Result<()> {
    let world = World::new(1).await?;
    let running = world.start()?;
    world.produce([record("a", 1), record("a", 2)]).await?;
    world.wait_for_commit(2).await?;
    world.produce([record("a", 3).header("do", "wait")]).await?;
    world.db.wait_for_tries(1).await?;

    assert_eq!(
        world.json("reprocess --consumer NAME --key a").await?["queued"],
        2
    );
    world.produce([record("a", 4), record("b", 1)]).await?;
    world.db.wait_for(1, "effects where key = 'b'").await?;
    assert_eq!(world.db.values("a").await?, ["1", "2"]);
    world.db.mend().await?;
    world.db.wait_for(7, "effects").await?;
    assert_eq!(world.db.values("a").await?, ["1", "2", "3", "1", "2", "4"]);
    running.stop().await
}

#[tokio::test]
async fn a_rerun_that_fails_is_set_aside_and_one_that_waits_can_be_cancelled() -> Result<()> {
    let world = World::new(1).await?;
    world.db.mend().await?;
    let running = world.start()?;
    let records = [
        record("a", 1).header("do", "reject"),
        record("a", 2),
        record("b", 1),
    ];
    world.produce(records).await?;
    world.wait_for_commit(3).await?;
    world.db.execute("delete from mended").await?;

    let rerun = world.reprocess_in_part("--all").await?;
    assert_eq!(
        counts(&rerun, ["messages", "failed", "held", "queued"]),
        [3, 1, 1, 0]
    );
    assert_eq!(
        world.json("failed list --consumer NAME").await?[0]["rerun"],
        true
    );
    let fates = world.fates("--topic TOPIC --key a").await?;
    assert_eq!(fates, ["processed failed", "processed waiting"]);
    let cancel = format!(
        "reprocess --consumer NAME --cancel {}",
        rerun["id"].as_str().unwrap()
    );
    assert_eq!(world.json(&cancel).await?["messages"], 1);
    world
        .oncebox("failed discard --consumer NAME --all --reason test")
        .await?;

    // Neither of those takes back that the messages were once handled.
    world.db.mend().await?;
    assert_eq!(world.reprocess("--key a").await?["messages"], 2);
    assert_eq!(world.db.values("a").await?, ["1", "2", "1", "2"]);
    running.stop().await
}

#[tokio::test]
async fn an_at_most_once_consumer_needs_a_flag() -> Result<()> {
    let world = World::new(1).await?;
    let _service = world.service(&["--at-most-once"])?;
    world.produce([record("a", 1), record("a", 2)]).await?;
    world.wait_for_commit(2).await?;
    let refusal = world.exits(1, "reprocess --consumer NAME --key a").await?;
    assert!(refusal.contains("--repeat-effects"), "{refusal}");
    assert_eq!(
        world.reprocess("--key a --repeat-effects").await?["messages"],
        2
    );
    assert_eq!(world.db.values("a").await?, ["1", "2", "1", "2"]);
    Ok(())
}

#[tokio::test]
async fn dedup_copies_again_under_the_same_id_or_a_new_one() -> Result<()> {
    let world = World::new(1).await?;
    let to = world.kafka.topic(1).await?;
    let dedup = format!("dedup --from TOPIC --to {to} --consumer NAME --id header:id");
    let _dedup = Process::spawn("dedup", world.command(&dedup))?;
    world.produce([record("a", 1), record("a", 1)]).await?;
    world.wait_for_commit(2).await?;
    world.reprocess("--all").await?;
    world.reprocess("--all --new-ids").await?;
    let copies = world.kafka.wait_for_records(&to, 3).await?;
    let ids: Vec<_> = copies.iter().map(|copy| copy.id().unwrap()).collect();
    assert!(
        matches!(ids[..], ["a/1", "a/1", new] if new != "a/1"),
        "{ids:?}"
    );
    Ok(())
}

#[tokio::test]
async fn it_says_what_kafka_no_longer_has() -> Result<()> {
    let world = World::new(1).await?;
    let running = world.start()?;
    let aged = |value: i64| record("a", value).timestamp(minutes_ago(50 - 10 * value));
    world.produce((0..5).map(aged)).await?;
    world.wait_for_commit(5).await?;
    world.delete_records_below(2).await?;

    for flags in ["--dry-run", "--wait"] {
        let text = world
            .oncebox(&format!("reprocess --consumer NAME --all {flags}"))
            .await?;
        assert!(
            text.contains("3 messages") && text.contains("no longer has 2 offsets"),
            "{text}"
        );
    }
    let recent = world.reprocess("--since 25m").await?;
    assert_eq!(
        (&recent["messages"], &recent["gone"]),
        (&json!(2), &json!([]))
    );
    running.stop().await?;

    // The records of another topic of that name are not the ones that were asked for.
    let asked = world.json("reprocess --consumer NAME --key a").await?;
    world.kafka.delete_topic(&world.topic).await?;
    world.kafka.create_topic(&world.topic, 1, &[]).await?;
    world.produce([record("a", 9)]).await?;
    let running = world.start()?;
    world.wait_for_commit(1).await?;
    let rerun = world
        .reprocess(&format!("--resume {}", asked["id"].as_str().unwrap()))
        .await?;
    assert_eq!(
        (&rerun["messages"], &rerun["gone"][0]["offsets"]),
        (&json!(0), &json!(5))
    );
    running.stop().await
}

#[tokio::test]
async fn what_may_never_have_been_handled_does_not_run() -> Result<()> {
    let world = World::new(1).await?;
    world.produce([record("before the upgrade", 1)]).await?;
    world.consume_until(1).await?;
    world
        .db
        .execute("update oncebox.inbox_offsets set first_offset = null")
        .await?;
    let running = world.start()?;
    let rejected = record("a", 1).header("do", "reject");
    world
        .produce([rejected.timestamp(minutes_ago(1)), record("a", 1)])
        .await?;
    world.wait_for_commit(3).await?;
    world
        .oncebox("failed discard --consumer NAME --all --reason test")
        .await?;
    world.db.execute("delete from oncebox.inbox").await?;

    let names = ["messages", "never_read", "not_handled", "duplicates"];
    assert_eq!(
        counts(&world.reprocess("--all").await?, names),
        [0, 1, 1, 1]
    );
    running.stop().await
}

#[tokio::test]
async fn a_command_that_gave_up_waiting_resumes_and_an_unreported_partition_is_named() -> Result<()>
{
    let world = World::new(1).await?;
    let running = world.start()?;
    world.produce([record("a", 1)]).await?;
    world.wait_for_commit(1).await?;
    world.oncebox("pause --consumer NAME").await?;
    let log = world
        .exits(1, "reprocess --consumer NAME --key a --wait")
        .await?;
    assert!(
        log.contains("paused") && log.contains("1 still to run"),
        "{log}"
    );
    world.oncebox("resume --consumer NAME").await?;
    assert_eq!(world.reprocess("--key a").await?["resumed"], true);
    assert_eq!(world.db.values("a").await?, ["1", "1"]);

    // As if an instance of the first release had this one.
    let other = "insert into oncebox.inbox_offsets (consumer, topic, partition, next_offset)
        select consumer, topic, 1, 0 from oncebox.inbox_offsets";
    world.db.execute(other).await?;
    let (asked, paused) =
        tokio::try_join!(world.oncebox("reprocess --consumer NAME --key b"), async {
            let named = format!("the partition {}:1", world.topic);
            world
                .db
                .wait_for(2, "oncebox.inbox_rerun_partition where done")
                .await?;
            let id = world.json("history").await?[0]["id"].take();
            let admin = oncebox_admin::Admin::builder(&world.db.database.url()).build()?;
            let status = admin
                .rerun(&world.db.name, serde_json::from_value(id)?)
                .await?;
            assert!(
                status
                    .problem
                    .is_some_and(|problem| problem.contains(&named))
            );
            world.oncebox("pause --consumer NAME").await
        })?;
    assert!(asked.contains("It waits") && paused.contains("not every partition"));
    running.stop().await
}
