//! A window on the message's own time.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use oncebox_harness::NewRecord;
use oncebox_inbox::{ConsumerBuilder, IdSource};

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
        let (mut now, mut accepted) = ([first_time()?; 20], [None; 20]);
        for number in 0..600 {
            let alert = random.usize(..20);
            // On the window's edge, just inside it, out of order, or anywhere.
            let edge = accepted[alert].map_or(now[alert], |last| last + WINDOW);
            now[alert] = [
                edge,
                edge - 1,
                now[alert] - random.i64(0..WINDOW),
                now[alert] + random.i64(0..WINDOW),
            ][random.usize(..4)];
            let (key, time) = (format!("k{alert}"), now[alert]);
            if accepted[alert].is_none_or(|last| time - last >= WINDOW) {
                accepted[alert] = Some(time);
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
