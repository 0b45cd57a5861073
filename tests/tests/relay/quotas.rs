//! A broker that throttles the relay.

use anyhow::Result;
use oncebox_harness::{Jars, run, unique_name};

use crate::rig::{BRISK, Rig, check_once};

#[tokio::test]
async fn a_timeout_under_a_quota_says_so() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, client) = (rig.kafka.topic(1).await?, unique_name("throttled"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/relay/Quota.java");
    let allow = async |bytes_a_second: &str| {
        let mut java = Jars::kafka().await?.program(source).await?;
        run(java.args([&*rig.kafka.brokers(), &*client, bytes_a_second])).await
    };
    allow("200000").await?;
    // A broker lets ten seconds' worth pass. The rest of this batch costs more than the timeout.
    rig.sql(&format!(
        "select oncebox.stage('{topic}', n % 50, n::text, jsonb_build_object('filler', repeat('x', 10000)))
        from generate_series(0, 319) n"
    ))
    .await?;
    let flags = format!("{BRISK} -X client.id={client} -X compression.type=none");
    let relay = rig.relay(&flags)?;
    relay.wait_for_log("cannot publish").await?;
    let log = relay.log();
    assert!(log.contains("throttles") && log.contains("quota"), "{log}");
    allow("200000000").await?;
    check_once(&rig.published(&topic, 320).await?, 0..320)
}
