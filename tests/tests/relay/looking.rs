//! What `check` says of a cluster, and that commands which only look disturb nothing.

use anyhow::Result;
use oncebox_harness::{Process, unique_name};
use serde_json::Value;

use crate::rig::Rig;

/// The lines of one kind in the report of a `check`, whatever its exit code.
async fn lines(rig: &Rig<'_>, flags: &str, kind: &str) -> Result<Vec<Value>> {
    let check = Process::spawn("check", rig.command(&format!("check --json {flags}")))?.quiet();
    check.wait().await?;
    let log = check.log();
    let report = log
        .lines()
        .find(|line| line.starts_with('['))
        .unwrap_or(&log);
    let mut lines: Vec<Value> = serde_json::from_str(report)?;
    lines.retain(|line| line["check"] == kind);
    Ok(lines)
}

#[tokio::test]
async fn commands_on_a_copy_of_the_database_fence_no_relay() -> Result<()> {
    let (live, neighbour, copy) = tokio::try_join!(Rig::new(), Rig::new(), Rig::new())?;
    let name = unique_name("live");
    let mut relays = Vec::new();
    // The second name is one that `check` might pick for its own use.
    for (rig, name) in [(&live, name.clone()), (&neighbour, format!("{name}-check"))] {
        let mut command = rig.command(&format!("relay --name {name}"));
        let relay = Process::spawn("relay", command.env("RUST_LOG", "oncebox_relay=debug"))?;
        let topic = rig.kafka.topic(1).await?;
        rig.stage(&topic, 0..5).await?;
        rig.expect_once(&topic, 5).await?;
        relays.push((rig, relay, topic));
    }

    copy.sql(&format!(
        "update oncebox.relay_lease set default_name = '{name}'"
    ))
    .await?;
    for rig in [&copy, &live] {
        let found = lines(rig, &format!("--name {name}"), "transactions").await?;
        assert_eq!(found[0]["verdict"], "ok", "{found:?}");
    }
    for command in [
        "status",
        "failed list",
        &format!("audit --topic {}", relays[0].2),
    ] {
        copy.oncebox(command).await?;
    }
    for (rig, relay, topic) in relays {
        rig.stage(&topic, 5..10).await?;
        rig.expect_once(&topic, 10).await?;
        assert!(!relay.log().contains("fenced"), "{}", relay.log());
    }
    Ok(())
}

#[tokio::test]
async fn check_warns_of_topics_that_one_broker_can_take_with_it() -> Result<()> {
    let rig = Rig::new().await?;
    let (name, topic) = (unique_name("replicas"), rig.kafka.topic_name());
    let marker_topic = format!("oncebox-{name}");
    let topics = [&marker_topic, &topic].map(|name| {
        let replication = rdkafka::admin::TopicReplication::Fixed(1);
        rdkafka::admin::NewTopic::new(name, 1, replication).set("cleanup.policy", "compact")
    });
    rig.kafka
        .admin()?
        .create_topics(&topics, &Default::default())
        .await?;
    let exists = || rig.kafka.topic_exists(&topic);
    oncebox_harness::eventually("the topics exist", exists).await?;

    let found = lines(&rig, &format!("--name {name} --topic {topic}"), "replicas").await?;
    assert_eq!(found.len(), 2, "{found:?}");
    for (line, topic) in found.iter().zip([marker_topic, topic]) {
        let message = line["message"].as_str().unwrap_or_default();
        assert!(
            message.starts_with(&format!("{topic} has 1 replica")),
            "{line}"
        );
        assert_eq!(line["verdict"], "warn");
    }
    Ok(())
}
