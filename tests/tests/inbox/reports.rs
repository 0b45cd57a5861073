//! What operators see of a consumer, and pausing it.

use anyhow::Result;
use oncebox_harness::{Process, eventually, unique_name};
use oncebox_inbox::{Consumer, IdSource, Inbox};
use serde_json::json;

use crate::{
    script,
    world::{Running, World, record},
};

#[tokio::test]
async fn a_consumer_shows_as_flowing_behind_retrying_and_gone() -> Result<()> {
    let world = World::new(2).await?;
    let builder = world
        .consumer()
        .id(IdSource::header("id"))
        .attempts(100_000);
    let consumer = builder.build(script::handle)?;
    let health = consumer.health();
    assert!(
        health
            .problem()
            .is_some_and(|text| text.contains("not running"))
    );
    let running = Running::start(consumer);
    let partitions = json!([format!("{}:0", world.topic), format!("{}:1", world.topic)]);
    eventually("it reports its partitions", || async {
        Ok(world.shows("flowing", "").await?["instances"][0]["partitions"] == partitions)
    })
    .await?;
    assert_eq!(health.problem(), None);
    let text = world.oncebox("consumers NAME").await?;
    for part in [
        &format!("(pid {})", std::process::id()),
        "header:id",
        env!("CARGO_PKG_VERSION"),
    ] {
        assert!(text.contains(part), "{text}");
    }

    let old = record("a", 1).header("do", "wait").timestamp(1_000_000);
    world.produce([old, record("a", 2)]).await?;
    let shown = world.shows("behind", "2 offsets").await?;
    assert!(shown["oldest_seconds"].as_f64() > Some(1e9));
    world.produce([record("b", 1).header("do", "fail")]).await?;
    world.shows("retrying", "scripted failure").await?;
    assert_eq!(health.problem(), None);
    world.db.mend().await?;
    world.shows("flowing", "").await?;

    running.stop().await?;
    world.shows("gone", "shut down").await?;
    assert!(health.problem().is_some());
    Ok(())
}

#[tokio::test]
async fn a_missing_topic_is_a_stall_until_it_exists_and_a_gap_is_named() -> Result<()> {
    let world = World::new(1).await?;
    let missing = world.kafka.topic_name();
    let builder = world.consumer().topic(&missing);
    let running = Running::start(builder.build(script::handle)?);
    world
        .shows("stalled", &format!("{missing} does not exist"))
        .await?;
    world.kafka.create_topic(&missing, 1, &[]).await?;
    world.shows("flowing", "").await?;
    world.produce([record("a", 1)]).await?;
    world.wait_for_commit(1).await?;
    running.stop().await?;

    world.produce([record("a", 2), record("a", 3)]).await?;
    world.delete_records_below(2).await?;
    let running = world.start()?;
    assert_eq!(
        world.shows("flowing", "gaps list --consumer").await?["gaps"],
        1
    );
    running.stop().await
}

#[tokio::test]
async fn a_role_that_may_not_report_works_and_says_once_what_it_lacks() -> Result<()> {
    let (world, role) = (World::new(1).await?, unique_name("role"));
    let grants = format!(
        "create role {role} login; grant all on effects to {role};
        grant usage on schema oncebox to {role};
        grant select on oncebox.schema_version to {role};
        grant select, insert, update, delete on oncebox.inbox, oncebox.inbox_set_aside, oncebox.inbox_attempts to {role};
        grant select, insert, update, delete on oncebox.inbox_offsets, oncebox.inbox_gaps to {role};
        grant select, insert, update on oncebox.inbox_identity to {role};
        grant select, insert, delete on oncebox.inbox_lane_change, oncebox.inbox_lane_ready, oncebox.inbox_tally to {role};
        grant select, insert on oncebox.inbox_discarded to {role}"
    );
    world.db.execute(&grants).await?;
    world.produce([record("a", 1)]).await?;
    world.consume_until(1).await?;
    world.db.execute("truncate oncebox.inbox_instance").await?;
    world.produce([record("a", 2), record("a", 3)]).await?;
    world.delete_records_below(2).await?;

    let url = world.db.database.as_user(&role, "none").url();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_inbox-service"));
    command.args([&url, &world.kafka.brokers(), &world.db.name, &world.topic]);
    let service = Process::spawn("inbox-service", command)?;
    world.wait_for_commit(3).await?;
    world.db.wait_for_gaps(&["0 deleted 1..2"]).await?;
    world.shows("gone", "oncebox check --access inbox").await?;
    assert!(service.terminate().await?.success());
    assert_eq!(
        service.log().matches("permission denied").count(),
        1,
        "{}",
        service.log()
    );

    // The views for consumers of schema 2 show nothing to a role that may not write offsets.
    let revoke = format!("revoke insert on oncebox.inbox_offsets from {role}");
    world.db.execute(&revoke).await?;
    let stranger = world.db.database.as_user(&role, "none").connect().await?;
    for table in ["inbox_own_gaps", "inbox_own_offsets"] {
        assert_eq!(
            stranger
                .execute(&format!("delete from oncebox.{table}"), &[])
                .await?,
            0
        );
    }
    let insert = "insert into oncebox.inbox_own_gaps (consumer, topic, partition, topic_id, cause, first_offset)
        values ('c', 't', 0, gen_random_uuid(), 'corrupt', 0)";
    assert!(stranger.execute(insert, &[]).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_killed_instance_shows_as_gone_once_its_report_is_old() -> Result<()> {
    let world = World::new(1).await?;
    let service = world.service(&[])?;
    world.shows("flowing", "").await?;
    service.kill().await?;
    let age = "update oncebox.inbox_instance set reported_at = reported_at - interval '21 s'";
    world.db.execute(age).await?;
    assert!(world.shows("gone", "oncebox check").await?["since"].is_string());
    Ok(())
}

#[tokio::test]
async fn a_pause_waits_for_running_handlers_outlasts_a_restart_and_spares_others() -> Result<()> {
    let world = World::new(1).await?;
    let running = world.start()?;
    let other = Inbox::new(world.db.database.pool(2), &unique_name("other"));
    let other = Consumer::builder(other, world.kafka.brokers()).topic(&world.topic);
    let other = Running::start(other.build(async |_, _| Ok(()))?);
    world.produce([record("a", 1).header("do", "wait")]).await?;
    world.db.wait_for_tries(1).await?;

    let pause = Process::spawn("pause", world.command("pause --consumer NAME"))?;
    world
        .db
        .wait_for(1, "oncebox.inbox_consumer where paused_at is not null")
        .await?;
    let reported = "oncebox.inbox_instance join oncebox.inbox_consumer using (consumer)
        where reported_at > paused_at + interval '2 s'";
    world.db.wait_for(1, reported).await?;
    assert!(pause.exit_status().is_none());
    world.db.mend().await?;
    assert!(pause.wait().await?.success() && pause.log().trim() == "Paused.");
    assert_eq!(world.db.count("effects").await?, 1);

    running.stop().await?;
    world.produce([record("a", 2), record("b", 1)]).await?;
    let running = world.start()?;
    eventually("it has read the messages", || async {
        Ok(world.shows("paused", "").await?["oldest_seconds"].is_number())
    })
    .await?;
    world.db.wait_for(4, "oncebox.inbox").await?;
    assert_eq!(world.db.count("effects").await?, 1);
    assert!(world.json("status").await?["paused_seconds"].is_null());

    assert_eq!(
        world.oncebox("resume --consumer NAME").await?.trim(),
        "Resumed."
    );
    world.wait_for_commit(3).await?;
    assert_eq!(world.db.values("a").await?, ["1", "2"]);
    tokio::try_join!(running.stop(), other.stop()).map(drop)
}

#[tokio::test]
async fn a_mistyped_name_gets_the_names_that_exist_on_every_command() -> Result<()> {
    let world = World::new(1).await?;
    world.db.inbox().process("id", async |_| Ok(())).await?;
    for (code, words) in [
        (0, "consumers typo"),
        (0, "failed list --consumer typo"),
        (0, "failed list --consumer typo --by-cause"),
        (1, "failed retry 1 --consumer typo"),
        (1, "failed show 1 --consumer typo"),
        (0, "gaps list --consumer typo"),
        (1, "gaps retry 1 --consumer typo"),
        (0, "prune --consumer typo"),
        (0, "history --consumer typo"),
        (1, "pause --consumer typo"),
        (1, "resume --consumer typo"),
        (1, "reprocess --consumer typo --all"),
    ] {
        let output = world.exits(code, words).await?;
        assert!(
            output.contains(&format!("are {}", world.db.name)),
            "{words}: {output}"
        );
    }
    assert_eq!(world.json("failed list --consumer typo").await?, json!([]));
    assert!(
        !world
            .exits(0, "failed list --consumer NAME")
            .await?
            .contains("hint")
    );
    assert_eq!(world.json("history").await?, json!([]));
    Ok(())
}
