//! An event that Kafka will not take holds its own key, and nothing else.

use anyhow::Result;

use crate::rig::{Rig, check_once, first_arrivals, noise, payloads};

/// Stages `0`, then `1` with too many bytes in a header, then `2` and `3`, all on one key.
async fn stage_spoiled_key(rig: &Rig<'_>, topic: &str) -> Result<()> {
    let ballast = format!(
        "jsonb_build_object('ballast', encode({}, 'base64'))",
        noise(20_000)
    );
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'spoiled', n::text, case when n = 1 then {ballast} end) from generate_series(0, 3) n"
    ))
    .await
}

/// Waits until all but the last three events of the spoiled key are out, and returns the held one's id.
async fn expect_held(rig: &Rig<'_>, topic: &str) -> Result<String> {
    rig.until("(select count(*) from oncebox.outbox) = 3")
        .await?;
    let records = first_arrivals(rig.kafka.wait_for_records(topic, 201).await?);
    check_once(&records, (0..1).chain(4..204))?;
    let held = rig.json("failed list").await?;
    assert_eq!(held.as_array().map(Vec::len), Some(1), "{held}");
    assert_eq!(held[0]["key"], "spoiled");
    assert!(
        held[0]["error"]
            .as_str()
            .is_some_and(|error| error.contains("max.message.bytes")),
        "{held}"
    );
    Ok(held[0]["id"].as_str().unwrap_or_default().to_owned())
}

#[tokio::test]
async fn r5_an_event_over_the_clients_limit_goes_out_in_order_after_a_retry() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    stage_spoiled_key(&rig, &topic).await?;
    rig.stage(&topic, 4..204).await?;
    let relay = rig.relay("-X message.max.bytes=10000")?;
    let id = expect_held(&rig, &topic).await?;

    relay.terminate().await?;
    let _relay = rig.leader("").await?;
    rig.oncebox(&format!("failed retry {id}")).await?;
    rig.expect_once(&topic, 204).await
}

#[tokio::test]
async fn r5_an_event_over_the_topics_limit_goes_out_in_order_after_a_retry() -> Result<()> {
    for delivery in ["exactly-once", "at-least-once"] {
        let rig = Rig::new().await?;
        let topic = rig.topic_limited_to(10_000).await?;
        stage_spoiled_key(&rig, &topic).await?;
        rig.stage(&topic, 4..204).await?;
        let _relay = rig.relay(&format!("--delivery {delivery}"))?;
        expect_held(&rig, &topic).await?;

        rig.kafka
            .alter_topic(&topic, "max.message.bytes", "1000000")
            .await?;
        assert_eq!(
            rig.json(&format!("failed retry --topic {topic}")).await?["events"],
            1
        );
        let records = rig.published(&topic, 204).await?;
        check_once(
            &if delivery == "exactly-once" {
                records
            } else {
                first_arrivals(records)
            },
            0..204,
        )?;
    }
    Ok(())
}

#[tokio::test]
async fn a_discard_needs_a_reason_keeps_the_event_and_frees_its_key() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(2).await?;
    let stage = format!(
        "select oncebox.stage('{topic}', E'k\\x1b[2J', decode('ff00', 'hex'), '{{\"h\": \"v\"}}', partition => 9)::text"
    );
    let id: String = rig.value(&stage).await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', E'k\\x1b[2J', 'next')"
    ))
    .await?;
    let _relay = rig.relay("")?;
    rig.until("exists (select from oncebox.outbox_held_event)")
        .await?;

    for shown in [
        rig.oncebox("failed list").await?,
        rig.oncebox(&format!("failed show {id}")).await?,
    ] {
        assert!(
            shown.contains(&id) && shown.contains("names partition 9") && !shown.contains('\x1b'),
            "{shown}"
        );
    }
    assert!(
        rig.fails(2, &format!("failed discard {id}"))
            .await?
            .contains("--reason")
    );
    let stranger = uuid::Uuid::new_v4();
    assert!(
        rig.fails(1, &format!("failed discard {id} {stranger} --reason typo"))
            .await?
            .contains("no held event")
    );
    assert_eq!(rig.count("outbox").await?, 2);

    rig.oncebox(&format!("failed discard {id} --reason typo"))
        .await?;
    assert_eq!(payloads(&rig.published(&topic, 1).await?), ["next"]);
    let kept = rig.json(&format!("failed show {id}")).await?;
    assert_eq!(
        (&kept["state"], &kept["payload"]["hex"]),
        (&"discarded".into(), &"ff00".into())
    );
    assert_eq!(kept["headers"], serde_json::json!([["h", "v"]]));
    assert_eq!(
        rig.json("failed list --discarded").await?[0]["reason"],
        "typo"
    );
    assert_eq!(rig.json("failed list").await?, serde_json::json!([]));
    Ok(())
}

#[tokio::test]
async fn a_key_held_many_times_over_flows_on_another_topic() -> Result<()> {
    let rig = Rig::new().await?;
    let (held, free) = (rig.kafka.topic(1).await?, rig.kafka.topic(1).await?);
    let key = "repeat('long key ', 1000)";
    rig.sql(&format!(
        "select oncebox.stage('{held}', {key}, 'v', partition => 1) from generate_series(1, 500)"
    ))
    .await?;
    rig.sql(&format!(
        "select oncebox.stage('{held}', {key} || '!', 'v')"
    ))
    .await?;
    rig.sql(&format!(
        "select oncebox.stage('{free}', {key}, n::text) from generate_series(0, 999) n"
    ))
    .await?;
    let _relay = rig.relay("")?;
    rig.expect_once(&free, 1000).await?;
    assert_eq!(rig.kafka.wait_for_records(&held, 1).await?.len(), 1);
    Ok(())
}
