//! `pause`, `resume`, `--keep-published` and `replay`.

use anyhow::Result;
use oncebox_harness::Record;

use crate::rig::{BRISK, Rig, check_once};

#[tokio::test]
async fn a_pause_takes_hold_before_it_returns_and_outlives_the_relay() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(2).await?;
    let flags = "--batch-events 5";
    let relay = rig.leader(flags).await?;
    rig.stage(&topic, 0..2000).await?;
    rig.until("(select count(*) from oncebox.outbox) < 2000")
        .await?;
    assert_eq!(rig.oncebox("pause").await?.trim(), "Paused.");
    rig.stage(&topic, 2000..2100).await?;
    let pending = rig.count("outbox").await?;
    let out = 2100 - pending as i32;

    relay.terminate().await?;
    let relay = rig.relay("--lease 1s")?;
    relay.wait_for_log("paused").await?;
    // A renewal shows that it has got as far as polling.
    let stamp: uuid::Uuid = rig.value("select stamp from oncebox.relay_lease").await?;
    rig.until(&format!(
        "stamp <> '{stamp}' and expires_at > now() from oncebox.relay_lease"
    ))
    .await?;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(rig.count("outbox").await?, pending);
    check_once(
        &rig.kafka.wait_for_records(&topic, out as usize).await?,
        0..out,
    )?;

    assert_eq!(rig.oncebox("resume").await?.trim(), "Resumed.");
    rig.expect_once(&topic, 2100).await
}

#[tokio::test]
async fn kept_events_are_replayed_by_topic_key_or_time_as_they_were() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, other) = (rig.kafka.topic(1).await?, rig.kafka.topic(1).await?);
    assert!(
        rig.fails(1, &format!("replay --topic {topic}"))
            .await?
            .contains("--keep-published")
    );
    rig.fails(2, "replay --dry-run").await?;
    rig.stage(&topic, 0..2500).await?;
    rig.stage(&other, 0..10).await?;
    // A batch that recovery settles is kept like any other.
    let flags = format!("{BRISK} --keep-published 72h --batch-events 1000");
    rig.struck_relay("SIGKILL:committed:1", &flags).await?;
    let _relay = rig.relay(&flags)?;
    let first = rig.published(&topic, 2500).await?;
    rig.published(&other, 10).await?;
    let content = |r: &Record| {
        // One that is late has its time in a header.
        let mut headers = r.headers.clone();
        let original = headers.pop_if(|(name, _)| name == "oncebox_time");
        let time = original.map_or(Some(r.timestamp.to_string().into()), |(_, time)| time);
        (r.key.clone(), r.payload.clone(), headers, time)
    };

    assert!(
        rig.oncebox("replay --since 1h --dry-run")
            .await?
            .contains("Would replay 2,510 events")
    );
    rig.fails(1, "replay --until 2020-01-01T00:00:00+02:00")
        .await?;
    assert_eq!(rig.count("outbox").await?, 0);

    rig.oncebox(&format!("replay --topic {topic}")).await?;
    let records = rig.published(&topic, 5000).await?;
    assert!(
        records[2500..]
            .iter()
            .map(content)
            .eq(first.iter().map(content))
    );

    rig.sql(&format!("update oncebox.outbox_published set published_at = now() - interval '2h' where topic = '{other}'")).await?;
    rig.oncebox("replay --key 7 --since 1h").await?;
    check_once(
        &rig.published(&topic, 5050).await?[5000..],
        (7..2500).step_by(50),
    )?;
    assert_eq!(rig.published(&other, 10).await?.len(), 10);
    assert_eq!(rig.count("outbox_published").await?, 2510);
    Ok(())
}

#[tokio::test]
async fn kept_events_are_pruned_when_their_time_is_up_and_not_before() -> Result<()> {
    let rig = Rig::new().await?;
    rig.sql(
        "insert into oncebox.outbox_published (published_at, staged_at, id, topic)
        select now() + case when n <= 12000 then interval '-1h' else '1h' end, now(), gen_random_uuid(), 't'
        from generate_series(1, 12010) n",
    )
    .await?;
    let _relay = rig.relay("--keep-published 1s")?;
    rig.until("count(*) <= 10 from oncebox.outbox_published")
        .await?;
    assert_eq!(rig.count("outbox_published").await?, 10);
    Ok(())
}
