//! Finding the guilty event in a refused batch, without blaming or starving the others.

use anyhow::Result;

use crate::rig::{Rig, check_once, noise, payloads};

/// The broker calls the records behind a refused one out of sequence, and the client keeps them.
#[tokio::test]
async fn a_refusal_is_acted_on_without_waiting_for_the_records_behind_it() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    rig.stage(&topic, 0..100).await?;
    let oversized = noise(2_000_000);
    let stage = format!("select oncebox.stage('{topic}', 'large', {oversized})");
    rig.sql(&stage).await?;
    rig.stage(&topic, 100..200).await?;

    // Longer than this test waits.
    let _relay = rig.relay("--timeout 5m")?;

    check_once(&rig.kafka.wait_for_records(&topic, 200).await?, 0..200)?;
    assert_eq!(rig.count("outbox_held_event").await?, 1);
    Ok(())
}

#[tokio::test]
async fn at_least_once_lets_nothing_pass_a_producers_very_first_record() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.topic_limited_to(10_000).await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'k', {}), oncebox.stage('{topic}', 'k', 'second')",
        noise(20_000)
    ))
    .await?;
    let _relay = rig.relay("--delivery at-least-once -X batch.num.messages=1")?;
    rig.until("exists (select from oncebox.outbox_held_event)")
        .await?;
    assert_eq!(
        payloads(&rig.kafka.read_uncommitted(&topic).await?),
        [""; 0]
    );
    Ok(())
}

#[tokio::test]
async fn a_topic_with_a_low_limit_holds_none_of_its_small_events() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.topic_limited_to(20_000).await?;
    rig.stage(&topic, 0..6000).await?;
    let _relay = rig.relay("--batch-events 1000")?;
    rig.expect_once(&topic, 6000).await
}

#[tokio::test]
async fn a_steady_trickle_of_bad_events_does_not_starve_good_ones() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let _relay = rig.leader("").await?;
    let writer = rig.database.connect().await?;
    let bad = format!(
        "select oncebox.stage('{topic}', gen_random_uuid(), 'bad', partition => 5), pg_sleep(0.002)"
    );
    let trickle = async {
        loop {
            writer.batch_execute(&bad).await?;
        }
    };
    let good = async {
        rig.until("exists (select from oncebox.outbox_held_event)")
            .await?;
        rig.stage(&topic, 0..100).await?;
        check_once(&rig.kafka.wait_for_records(&topic, 100).await?, 0..100)
    };
    tokio::select! { result = trickle => result, result = good => result }
}

#[tokio::test]
async fn a_larger_event_that_compresses_is_not_held_for_anothers_size() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.topic_limited_to(10_000).await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', n, {}) from generate_series(1, 5) n",
        noise(20_000)
    ))
    .await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'innocent', repeat('x', 200000))"
    ))
    .await?;
    let _relay = rig.relay("")?;
    assert_eq!(
        rig.kafka.wait_for_records(&topic, 1).await?[0].key_text(),
        "innocent"
    );
    assert_eq!(rig.count("outbox_held_event").await?, 5);
    Ok(())
}

/// librdkafka gives the code of a record batch's only invalid record to its neighbours too.
#[tokio::test]
async fn a_good_event_beside_the_only_bad_one_is_not_held_and_shrinks_nothing() -> Result<()> {
    let no_key = (("cleanup.policy", "compact"), "key = null");
    let too_old = (
        ("message.timestamp.before.max.ms", "3600000"),
        "record_time = now() - interval '3 hours'",
    );
    for ((setting, flaw), events, bad) in [(no_key, 2, 0), (too_old, 2, 1), (too_old, 5, 1)] {
        let rig = Rig::new().await?;
        let topic = rig.kafka.topic_with(1, &[setting]).await?;
        rig.stage(&topic, 0..events).await?;
        rig.sql(&format!(
            "update oncebox.outbox set {flaw} where payload = '{bad}'"
        ))
        .await?;
        let relay = rig.relay("")?;
        rig.until("exists (select from oncebox.outbox_held_event)")
            .await?;
        let held = "select count(*) from oncebox.outbox_held_event";
        assert_eq!(rig.value::<i64>(held).await?, 1, "{flaw}");
        let arrived = rig.kafka.wait_for_records(&topic, events as usize - 1);
        crate::rig::check_once(&arrived.await?, (0..events).filter(|n| *n != bad))?;
        assert!(!relay.log().contains("smaller"), "{}", relay.log());
    }
    Ok(())
}
