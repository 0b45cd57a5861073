//! A window on the message's own time.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;
use oncebox_harness::{NewRecord, Process, eventually, free_port};
use oncebox_inbox::{ConsumerBuilder, IdSource, Selection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    script,
    world::{Running, World},
};

const MINUTE: i64 = 60_000;
const WINDOW: i64 = 30 * MINUTE;

/// Late enough that Kafka keeps the records, and early enough that none is in the future.
fn first_time() -> Result<i64> {
    Ok(UNIX_EPOCH.elapsed()?.as_millis() as i64 - 48 * 60 * MINUTE)
}

fn windowed(world: &World<'_>) -> ConsumerBuilder<deadpool_postgres::Pool> {
    world
        .consumer()
        .id(IdSource::header("alert"))
        .window(Duration::from_millis(WINDOW as u64))
}

fn alerts(minutes: &[i64]) -> Result<Vec<NewRecord>> {
    let first = first_time()?;
    let alert = |minute: &i64| {
        NewRecord::new(minute.to_string())
            .header("alert", "disk")
            .timestamp(first + minute * MINUTE)
    };
    Ok(minutes.iter().map(alert).collect())
}

#[tokio::test]
async fn minutes_0_and_31_pass_live_and_nothing_passes_when_redelivered() -> Result<()> {
    let world = World::new(1).await?;
    let consumer = windowed(&world).build(script::handle)?;
    let running = Running::start(consumer.clone());
    let alerts = alerts(&[0, 5, 29, 31])?;
    for (alert, sent) in alerts.iter().zip(1..) {
        world.produce([alert.clone().key("k")]).await?;
        world.wait_for_commit(sent).await?;
    }
    running.stop().await?;
    assert_eq!(world.db.values("k").await?, ["0", "31"]);

    // Redelivered by the group, and resent by the producer, long after by the clock.
    world
        .db
        .execute("update oncebox.inbox set expires_at = expires_at - interval '2 hours'")
        .await?;
    world.reset_group(0).await?;
    world
        .produce(alerts.into_iter().map(|alert| alert.key("k")))
        .await?;
    let running = Running::start(consumer);
    world.wait_for_commit(8).await?;
    assert_eq!(world.db.values("k").await?, ["0", "31"]);
    running.stop().await
}

#[tokio::test]
async fn minutes_0_and_31_pass_as_a_backlog_even_without_keys_and_with_a_retry() -> Result<()> {
    let world = World::new(1).await?;
    let mut alerts = alerts(&[0, 5, 29, 31])?;
    alerts[0] = alerts[0].clone().header("do", "unavailable");
    world.produce(alerts).await?;
    let consumer = Running::start(windowed(&world).build(script::handle)?);
    world.db.wait_for_tries(2).await?;
    world.db.mend().await?;
    world.wait_for_commit(4).await?;
    assert_eq!(world.db.values("").await?, ["0", "31"]);
    consumer.stop().await
}

#[tokio::test]
async fn any_stream_gives_what_the_rule_says_singly_or_in_batches() -> Result<()> {
    for (seed, batch) in [(1, 1), (2, 7), (3, 500)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut records, mut expected) =
            (Vec::new(), std::collections::BTreeMap::<_, Vec<_>>::new());
        let (mut now, mut accepted) = ([first_time()?; 20], vec![Vec::<i64>::new(); 20]);
        for number in 0..600 {
            let alert = random.usize(..20);
            // On the window's edge, just inside it, out of order, or anywhere.
            let edge = accepted[alert]
                .last()
                .map_or(now[alert], |last| last + WINDOW);
            now[alert] = [
                edge,
                edge - 1,
                now[alert] - random.i64(0..WINDOW),
                now[alert] + random.i64(0..WINDOW),
            ][random.usize(..4)];
            let (key, time) = (format!("k{alert}"), now[alert]);
            if accepted[alert]
                .iter()
                .all(|other| (time - other).abs() >= WINDOW)
            {
                accepted[alert].push(time);
                expected
                    .entry(key.clone())
                    .or_default()
                    .push(number.to_string());
            }
            records.push(
                NewRecord::new(number.to_string())
                    .key(key.clone())
                    .header("alert", key)
                    .timestamp(time),
            );
        }

        let world = World::new(2).await?;
        world
            .produce(records.iter().chain(&records).cloned())
            .await?;
        let consumer = Running::start(windowed(&world).build_batch(batch, script::handle_all)?);
        world.wait_for_commit(1200).await?;
        consumer.stop().await?;
        assert_eq!(world.db.effects().await?, expected, "seed {seed}");
    }
    Ok(())
}

/// Eight copies that are 40 minutes apart, and a ninth that lies 10 minutes before one of them.
const NEWEST_FIRST: [i64; 9] = [280, 240, 200, 160, 120, 80, 40, 0, 110];

#[tokio::test]
async fn copies_a_window_apart_all_pass_newest_first() -> Result<()> {
    let world = World::new(1).await?;
    world.produce(alerts(&NEWEST_FIRST)?).await?;
    let consumer = Running::start(windowed(&world).build(script::handle)?);
    world.wait_for_commit(9).await?;
    let passed: Vec<_> = NEWEST_FIRST[..8].iter().map(i64::to_string).collect();
    assert_eq!(world.db.values("").await?, passed);
    consumer.stop().await
}

#[tokio::test]
async fn a_copy_that_is_set_aside_keeps_its_window_through_pruning_retry_and_discard() -> Result<()>
{
    let world = World::new(1).await?;
    let minutes = [200, 100, 0, 190, 90, 10, 210, 110, -10, 150];
    let mut alerts = alerts(&minutes)?.into_iter().map(|alert| alert.key("k"));
    let rejected = alerts.by_ref().take(2).map(|a| a.header("do", "reject"));
    let rejected: Vec<_> = rejected.collect();
    world
        .produce(rejected.into_iter().chain(alerts.by_ref().take(4)))
        .await?;
    let consumer = Running::start(windowed(&world).build(script::handle)?);
    world.wait_for_commit(6).await?;
    assert_eq!(world.db.count("oncebox.inbox_set_aside").await?, 3);

    let (db, inbox) = (&world.db, world.db.inbox());
    db.execute("update oncebox.inbox set expires_at = now() - interval '1 day'")
        .await?;
    assert_eq!(inbox.prune().await?.ids, 0);
    assert_eq!(inbox.discard(&Selection::all(), "stale").await?, 1);
    eventually("the second fails", || async {
        Ok(db.failed().await?.len() == 1)
    })
    .await?;
    db.mend().await?;
    assert_eq!(inbox.retry(&Selection::all()).await?, 1);
    db.wait_for(2, "effects").await?;
    assert_eq!(inbox.prune().await?.ids, 0);

    world.produce(alerts).await?;
    world.wait_for_commit(10).await?;
    assert_eq!(db.values("k").await?, ["100", "0", "150"]);
    consumer.stop().await
}

#[tokio::test]
async fn dedup_passes_late_copies_and_counts_those_below_the_floor_apart() -> Result<()> {
    let world = World::new(1).await?;
    let copy = world.kafka.topic(1).await?;
    // As release 1 leaves an id.
    let (name, last) = (&world.db.name, first_time()? - 60 * MINUTE);
    let old_row = format!(
        "insert into oncebox.inbox (consumer, id, message_time, expires_at)
         values ('{name}', 'disk', {last}, now() + interval '1 day')"
    );
    world.db.execute(&old_row).await?;
    world
        .produce(alerts(&[&NEWEST_FIRST[..], &[-200, -300]].concat())?)
        .await?;

    let address = format!("127.0.0.1:{}", free_port()?);
    let arguments = format!(
        "dedup --from {} --to {copy} --id header:alert --window 30m --consumer {name} --brokers {} --listen {address}",
        world.topic,
        world.kafka.brokers()
    );
    let arguments: Vec<_> = arguments.split(' ').collect();
    let dedup = Process::spawn("dedup", world.db.cli(&arguments))?;
    world.wait_for_commit(11).await?;
    let records = world.kafka.wait_for_records(&copy, 8).await?;
    let ids: std::collections::HashSet<_> = records.iter().map(|record| record.id()).collect();
    assert_eq!((records.len(), ids.len()), (8, 8));
    dedup
        .wait_for_log("older than the window remembers")
        .await?;

    let mut stream = tokio::net::TcpStream::connect(&address).await?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
    let mut metrics = String::new();
    stream.read_to_string(&mut metrics).await?;
    for counted in ["\"processed\"} 8", "\"duplicate\"} 1", "\"below_floor\"} 2"] {
        assert!(metrics.contains(counted), "{metrics}");
    }
    Ok(())
}

#[tokio::test]
async fn a_restamped_record_counts_at_its_original_time() -> Result<()> {
    let world = World::new(1).await?;
    let (seen, first) = (Arc::new(Mutex::new(Vec::new())), first_time()?);
    let consumer = windowed(&world).build({
        let seen = seen.clone();
        async move |_, message| {
            let headers = message.headers().count();
            let noted = (message.timestamp(), message.idempotency_key(), headers);
            seen.lock().unwrap().push(noted);
            Ok(())
        }
    })?;
    let running = Running::start(consumer);
    let restamped = |minute: i64| {
        let alert = NewRecord::new("late").key("k").header("alert", "disk");
        alert.header("oncebox_time", (first + minute * MINUTE).to_string())
    };
    world.produce([0, 5, 31].map(restamped)).await?;
    world.wait_for_commit(3).await?;
    let handled = seen.lock().unwrap().clone();
    let at = |minute| UNIX_EPOCH + Duration::from_millis((first + minute * MINUTE) as u64);
    let times: Vec<_> = handled.iter().map(|one| (one.0, one.2)).collect();
    assert_eq!(times, [(Some(at(0)), 1), (Some(at(31)), 1)]);
    assert_eq!(
        world.fates("--topic TOPIC --key k").await?,
        ["processed duplicate processed"]
    );

    for (selection, messages) in [("--since 1h", 0), ("--since 3d --until 1d", 2)] {
        let dry_run = format!("reprocess --consumer NAME --dry-run {selection}");
        assert_eq!(world.json(&dry_run).await?["messages"], messages);
        assert_eq!(world.reprocess(selection).await?["messages"], messages);
    }
    assert_eq!(seen.lock().unwrap()[2..], handled);
    running.stop().await
}
