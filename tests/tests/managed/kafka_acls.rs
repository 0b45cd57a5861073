//! A Kafka user with only the ACLs in docs/reference/kafka.md, and with each of them missing.

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{eventually, unique_name};

use crate::route::{Route, assert_checks_pass};
use crate::secure_broker::{PASSWORD, SecureBroker};

/// The rows of the page's table, for one user, relay name and data topic.
fn documented(user: &str, name: &str, topic: &str) -> Vec<String> {
    let page = include_str!("../../../docs/reference/kafka.md");
    let mut rights = Vec::new();
    for line in page.lines().map(|line| line.replace('`', "")) {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let (kind, resource, operation) = match cells[..] {
            ["", "Topic", resource, operation, ..] => ("TOPIC", resource, operation),
            ["", "TransactionalId", resource, operation, ..] => {
                ("TRANSACTIONAL_ID", resource, operation)
            }
            _ => continue,
        };
        let resource = resource
            .replace("NAME", name)
            .replace("each of your topics", topic);
        let operation = operation.replace("Configs", "_Configs").to_uppercase();
        rights.push(format!("{user} {kind} {resource} {operation}"));
    }
    rights
}

#[tokio::test]
async fn s4_the_documented_acls_are_enough() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let (route, name) = (Route::to(&broker.kafka).await?, unique_name("acls"));
    broker
        .allow(&documented("documented", &name, &route.topic))
        .await?;
    let login = broker.login("documented", PASSWORD)?;
    let flags = ["--name", &name, "--topic", &route.topic];
    let check = async || assert_checks_pass(route.command("check", &login)?.args(flags)).await;
    // Before the first start, too.
    check().await?;
    for payload in ["first", "after recovery"] {
        let relay = route.relay(&login, &["--name", &name])?;
        route.carry(payload).await?;
        check().await?;
        relay.terminate().await?;
        assert!(
            !relay.log().to_lowercase().contains("allow"),
            "it asks for more"
        );
        route.leave_a_batch(&name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn s4_each_missing_acl_is_named_and_granting_it_is_enough() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let login = broker.login("lacking", PASSWORD)?;
    let (mut cases, mut granted) = (Vec::new(), Vec::new());
    for (missing, words) in [
        (
            "TRANSACTIONAL_ID oncebox-NAME WRITE",
            "on the transactional id oncebox-NAME",
        ),
        (
            "TOPIC oncebox-NAME WRITE",
            "Write and DescribeConfigs on the topic oncebox-NAME",
        ),
        (
            "TOPIC oncebox-NAME READ",
            "oncebox-NAME: allow this Kafka user Read",
        ),
        ("TOPIC oncebox-NAME CREATE", "--create --topic oncebox-NAME"),
        (
            "TOPIC oncebox-NAME DESCRIBE_CONFIGS",
            "allow DescribeConfigs",
        ),
    ] {
        let (route, name) = (Route::to(&broker.kafka).await?, unique_name("acls"));
        let missing = format!("lacking {}", missing.replace("NAME", &name));
        let mut rights = documented("lacking", &name, &route.topic);
        assert!(rights.contains(&missing), "{missing} is not documented");
        rights.retain(|right| *right != missing);
        granted.extend(rights);
        route.stage(&route.topic, "waited").await?;
        cases.push((route, missing, words.replace("NAME", &name), name));
    }
    broker.allow(&granted).await?;

    let complaining = cases.iter().map(async |(route, _, words, name)| {
        let relay = route.relay(&login, &["--name", name])?;
        relay.wait_for_log(words).await.map(|()| relay)
    });
    let _relays = try_join_all(complaining).await?;
    let missing: Vec<_> = cases.iter().map(|case| case.1.clone()).collect();
    broker.allow(&missing).await?;
    for (route, ..) in &cases {
        route.wait_for("waited").await?;
        assert_eq!(broker.kafka.read_committed(&route.topic).await?.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn s4_a_topic_without_write_is_held_until_it_is_granted() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let kafka = &broker.kafka;
    let (mut cases, mut granted) = (Vec::new(), Vec::new());
    for delivery in ["exactly-once", "at-least-once"] {
        let (route, name) = (Route::to(kafka).await?, unique_name("acls"));
        // One topic that the user cannot even see, and one that it can see but not write to.
        let closed = [kafka.topic(1).await?, kafka.topic(1).await?];
        granted.push(format!("lacking TOPIC {} DESCRIBE", closed[1]));
        granted.extend(match delivery {
            "exactly-once" => documented("lacking", &name, &route.topic),
            _ => vec![format!("lacking TOPIC {} WRITE", route.topic)],
        });
        for payload in ["1", "2"] {
            for topic in closed.iter().chain([&route.topic]) {
                route.stage(topic, payload).await?;
            }
        }
        cases.push((route, closed, delivery, name));
    }
    broker.allow(&granted).await?;

    let (mut relays, mut writes) = (Vec::new(), Vec::new());
    for (route, closed, delivery, name) in &cases {
        let login = broker.login("lacking", PASSWORD)?;
        relays.push(route.relay(&login, &["--name", name, "--delivery", delivery])?);
        route.carry("3").await?;
        for topic in closed {
            let held =
                "select from oncebox.outbox_held_topic where topic = $1 and error like '%Write%'";
            let is_held =
                || async { Ok(route.rig.client.query_opt(held, &[topic]).await?.is_some()) };
            eventually("the topic is held, and its right is named", is_held).await?;
            writes.push(format!("lacking TOPIC {topic} WRITE"));
        }
    }
    broker.allow(&writes).await?;
    for topic in cases.iter().flat_map(|case| &case.1) {
        let records = kafka.wait_for_records(topic, 2).await?;
        assert_eq!(
            records
                .iter()
                .map(|record| record.text())
                .collect::<Vec<_>>(),
            ["1", "2"]
        );
    }
    Ok(())
}
