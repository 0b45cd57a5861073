//! A missing topic holds its own events, and nothing else.

use anyhow::Result;

use crate::rig::{Rig, check_once, noise};

#[tokio::test]
async fn r6_good_events_pass_many_unsendable_ones_and_a_missing_topic() -> Result<()> {
    let rig = Rig::new().await?;
    let small = rig
        .kafka
        .topic_with(2, &[("max.message.bytes", "2000")])
        .await?;
    let compacted = rig
        .kafka
        .topic_with(1, &[("cleanup.policy", "compact")])
        .await?;
    let (good, missing) = (rig.kafka.topic(2).await?, rig.kafka.topic_name());
    rig.sql(&format!(
        "select oncebox.stage('{small}', n, {}) from generate_series(1, 250) n",
        noise(4000)
    ))
    .await?;
    rig.sql(&format!(
        "select oncebox.stage('{compacted}', null, 'no key') from generate_series(1, 150)"
    ))
    .await?;
    for topic in [&missing, &compacted, &good] {
        rig.stage(topic, 0..300).await?;
    }
    let relay = rig.relay("--batch-events 100")?;
    rig.expect_once(&good, 300).await?;
    check_once(&rig.kafka.wait_for_records(&compacted, 300).await?, 0..300)?;
    // Topics that refuse events take turns, so either may be done first.
    rig.until("(select count(*) from oncebox.outbox_held_event) >= 400")
        .await?;
    assert_eq!(rig.count("outbox_held_event").await?, 400);
    assert!(!rig.kafka.topic_exists(&missing).await?);

    // With nothing to do, the relay claims nothing and says nothing.
    let activity = async || {
        anyhow::Ok((
            rig.value::<i64>("select last_value from oncebox.relay_batch_number_seq")
                .await?,
            relay.log(),
        ))
    };
    let before = activity().await?;
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    assert_eq!(activity().await?, before);

    rig.stage(&missing, 300..350).await?;
    rig.kafka.create_topic(&missing, 2, &[]).await?;
    rig.expect_once(&missing, 350).await?;
    assert_eq!(
        rig.json(&format!("failed discard --topic {small} --reason large"))
            .await?["events"],
        250
    );
    assert_eq!(
        (
            rig.count("outbox").await?,
            rig.count("outbox_discarded").await?
        ),
        (150, 250)
    );
    Ok(())
}

#[tokio::test]
async fn a_mistyped_topic_can_be_discarded_and_is_created_only_on_request() -> Result<()> {
    let rig = Rig::new().await?;
    let (typo, wanted) = (rig.kafka.topic_name(), rig.kafka.topic_name());
    rig.stage(&typo, 0..4500).await?;
    let relay = rig.relay("")?;
    relay.wait_for_log("the topic does not exist").await?;
    assert_eq!(rig.json("failed list").await?[0]["state"], "held_topic");
    assert_eq!(
        rig.json(&format!("failed discard --topic {typo} --reason typo"))
            .await?["events"],
        4500
    );
    relay.terminate().await?;

    rig.stage(&wanted, 0..5).await?;
    let _relay = rig.relay("--create-topics")?;
    rig.expect_once(&wanted, 5).await?;
    assert!(!rig.kafka.topic_exists(&typo).await?);
    Ok(())
}

#[tokio::test]
async fn a_topic_deleted_under_the_relay_is_held_until_it_is_back() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, other) = (rig.kafka.topic(2).await?, rig.kafka.topic(1).await?);
    let _relay = rig.relay("--timeout 3s")?;
    rig.stage(&topic, 0..10).await?;
    rig.expect_once(&topic, 10).await?;
    rig.kafka.delete_topic(&topic).await?;
    rig.sql(
        &[
            crate::rig::staging(&topic, 0..20),
            crate::rig::staging(&other, 0..20),
        ]
        .join(";"),
    )
    .await?;
    rig.expect_once(&other, 20).await?;
    rig.kafka.create_topic(&topic, 2, &[]).await?;
    rig.expect_once(&topic, 20).await
}
