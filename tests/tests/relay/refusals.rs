//! A refused record must not be mistaken for a silent broker.

use anyhow::Result;

use crate::rig::{Rig, check_once, noise};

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
