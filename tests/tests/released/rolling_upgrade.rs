//! A rolling upgrade and a rollback, on one database, while events flow.

use std::{cell::Cell, time::Duration};

use anyhow::{Result, ensure};
use oncebox_harness::{NewRecord, Process};
use serde_json::Value;

use crate::{
    Release::{self, New, Old},
    World,
};

const RELAY: &str = "relay --lease 2s --timeout 10s --batch-events 7 --keep-published 1h";
const KEYS: i64 = 20;

/// Waits until some more events have been through the relay and a consumer.
async fn flows(world: &World) -> Result<()> {
    let staged: i64 = world.value("select last_value from staged").await?;
    let condition = format!("count(*) >= {staged} + 20 from effects");
    world.until(&condition).await
}

/// Starts a relay beside the leader, and ends that in good order or by force.
async fn take_over(world: &World, leader: Process, next: Release, kill: bool) -> Result<Process> {
    let standby = world.spawn(next, RELAY)?;
    flows(world).await?;
    ensure!(leader.exit_status().is_none(), "{}", leader.log());
    match kill {
        true => leader.kill().await?,
        false => ensure!(leader.terminate().await?.success()),
    }
    standby.wait_for_log("leading").await?;
    flows(world).await?;
    Ok(standby)
}

/// Returns the relay and the consumer that are left.
async fn upgrade_and_roll_back(world: &World, topic: &str) -> Result<[Process; 2]> {
    let consumer = |release| world.consumer(release, &format!("{topic} {topic}"));
    let (mut relay, old_consumer) = (world.spawn(Old, RELAY)?, consumer(Old)?);
    flows(world).await?;
    assert!(world.oncebox(New, "migrate").await?.contains("version 3"));
    flows(world).await?;
    assert!(world.oncebox(Old, "migrate").await?.contains("up to date"));

    let new_consumer = consumer(New)?;
    new_consumer.wait_for_log("partition assigned").await?;
    for (next, kill) in [(New, false), (Old, true), (New, true), (Old, false)] {
        relay = take_over(world, relay, next, kill).await?;
        for release in [Old, New] {
            world.oncebox(release, "pause").await?;
            world.oncebox(release, "resume").await?;
            let status = world.oncebox(release, "status --json").await?;
            assert!(serde_json::from_str::<Value>(&status)?.is_object());
        }
    }
    ensure!(old_consumer.exit_status().is_none());
    old_consumer.kill().await?;
    flows(world).await?;
    let old_consumer = consumer(Old)?;
    old_consumer.wait_for_log("partition assigned").await?;
    ensure!(new_consumer.exit_status().is_none());
    new_consumer.kill().await?;
    flows(world).await?;
    Ok([relay, old_consumer])
}

#[tokio::test]
async fn every_event_takes_effect_once_and_in_order_through_takeovers_both_ways() -> Result<()> {
    let world = World::new().await?;
    let topic = world.kafka.topic(4).await?;
    world.sql("create sequence staged").await?;
    let done = Cell::new(false);
    let write = async {
        let client = world.database.connect().await?;
        // Never far ahead of the consumers, however slow the machine is.
        let stage = format!(
            "select oncebox.stage('{topic}', n % {KEYS}, n::text)
             from (select nextval('staged') from generate_series(1, 5)
                   where (select last_value from staged) < (select count(*) + 50 from effects)) as numbers (n)"
        );
        while !done.get() {
            client.batch_execute(&stage).await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        anyhow::Ok(())
    };
    let operate = async {
        let running = upgrade_and_roll_back(&world, &topic).await;
        done.set(true);
        running
    };
    let ((), _running) = tokio::try_join!(write, operate)?;

    let staged: i64 = world.value("select last_value from staged").await?;
    world
        .until(&format!("count(*) >= {staged} from effects"))
        .await?;
    world.until("count(*) = 0 from oncebox.outbox").await?;
    let by_key = format!(
        "select array_agg(number order by number % {KEYS}, n)
         from effects, cast(encode(value, 'escape') as bigint) as number"
    );
    let mut expected: Vec<_> = (1..=staged).collect();
    expected.sort_by_key(|number| number % KEYS);
    assert_eq!(world.value::<Vec<i64>>(&by_key).await?, expected);
    for release in [Old, New] {
        let audit = format!("audit --json --topic {topic}");
        let audit: Value = serde_json::from_str(&world.oncebox(release, &audit).await?)?;
        assert_eq!([&audit["records"], &audit["kept_events"]], [staged; 2]);
        world.oncebox(release, "check").await?;
        world.oncebox(release, "prune").await?;
    }
    Ok(())
}

#[tokio::test]
async fn what_one_release_holds_or_sets_aside_the_other_retries() -> Result<()> {
    let world = World::new().await?;
    world.oncebox(New, "migrate").await?;
    for (first, second) in [(Old, New), (New, Old)] {
        let small = [("max.message.bytes", "1000")];
        let topic = world.kafka.topic_with(1, &small).await?;
        let arguments = format!("{topic} {topic}");
        world
            .sql(&format!(
                "truncate effects, mended;
                 select oncebox.stage('{topic}', 'aside', 'rejected', '{{\"do\": \"reject\"}}');
                 select oncebox.stage('{topic}', 'aside', 'waiting');
                 select oncebox.stage('{topic}', 'held', string_agg(sha256(n::text::bytea), ''))
                 from generate_series(1, 100) n;
                 select oncebox.stage('{topic}', 'held', 'behind')"
            ))
            .await?;
        let running = [
            world.spawn(first, RELAY)?,
            world.consumer(first, &arguments)?,
        ];
        world
            .until("count(*) = 1 from oncebox.outbox_held_event")
            .await?;
        world
            .until("count(*) = 2 from oncebox.inbox_set_aside")
            .await?;
        for process in running {
            process.terminate().await?;
        }

        world.sql("insert into mended default values").await?;
        world
            .kafka
            .alter_topic(&topic, "max.message.bytes", "100000")
            .await?;
        let running = [
            world.spawn(second, RELAY)?,
            world.consumer(second, &arguments)?,
        ];
        let retry = format!("failed retry --topic {topic}");
        world.oncebox(second, &retry).await?;
        world
            .oncebox(second, &format!("{retry} --consumer {topic}"))
            .await?;
        world.until("count(*) >= 4 from effects").await?;
        let sizes = "select array_agg(length(value) order by key, n) from effects";
        assert_eq!(world.value::<Vec<i32>>(sizes).await?, [8, 7, 3200, 6]);
        for process in running {
            process.terminate().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn both_releases_apply_one_window() -> Result<()> {
    let world = World::new().await?;
    let (from, to) = (world.kafka.topic(1).await?, world.kafka.topic(1).await?);
    let start = std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64 - 86_400_000;
    let dedup = format!("dedup --from {from} --to {to} --id key --window 30m");
    let mut sent = 0;
    for (release, minutes) in [
        (Old, [0, 10, 100]),
        (Old, [400, 200, 50]),
        (New, [300, 190, 0]),
        (Old, [290, 250, 400]),
    ] {
        let alert = |minute: i64| {
            let record = NewRecord::new(minute.to_string()).key("disk");
            record.timestamp(start + minute * 60_000)
        };
        world.kafka.produce(&from, minutes.map(alert)).await?;
        sent += minutes.len();
        let running = world.spawn(release, &dedup)?;
        let noted = format!("next_offset = {sent} from oncebox.inbox_offsets");
        world.until(&noted).await?;
        world.until("count(*) = 0 from oncebox.outbox").await?;
        running.terminate().await?;
        world.oncebox(New, "migrate").await?;
    }
    let passed = world.kafka.wait_for_records(&to, 7).await?;
    let passed: Vec<_> = passed.iter().map(|record| record.text()).collect();
    assert_eq!(passed, ["0", "100", "400", "200", "50", "300", "250"]);
    let set_aside = "select count(*) from oncebox.inbox_set_aside";
    assert_eq!(world.value::<i64>(set_aside).await?, 0);
    Ok(())
}
