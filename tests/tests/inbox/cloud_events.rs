//! CloudEvents from several sources, and payloads that hide their id.

use anyhow::Result;
use oncebox_harness::{NewRecord, Process};
use oncebox_inbox::IdSource;

use crate::{
    script,
    world::{Running, World},
};

#[tokio::test]
async fn dedup_tells_one_id_of_two_sources_apart_in_either_mode() -> Result<()> {
    let world = World::new(1).await?;
    let to = world.kafka.topic(1).await?;
    let binary = |source: &str| {
        NewRecord::new(source)
            .header("ce_source", source)
            .header("ce_id", "1")
    };
    let structured = |source: &str| {
        NewRecord::new(format!(
            r#"{{"specversion":"1.0","source":"{source}","id":"1"}}"#
        ))
        .header("content-type", "application/cloudevents+json")
    };
    let events = [
        binary("/a"),
        binary("/b"),
        binary("/a"),
        structured("/b"),
        structured("/c"),
    ];
    world.produce(events.map(|event| event.key("k"))).await?;
    let mut command = world
        .db
        .cli(&["dedup", "--from", &world.topic, "--to", &to]);
    command.args(["--id", "cloudevent", "--brokers", &world.kafka.brokers()]);
    let _dedup = Process::spawn("dedup", command)?;
    let copies = world.kafka.wait_for_records(&to, 3).await?;
    let copies: Vec<_> = copies.iter().map(|copy| copy.text()).collect();
    assert_eq!(
        copies,
        [
            "/a",
            "/b",
            r#"{"specversion":"1.0","source":"/c","id":"1"}"#
        ]
    );
    Ok(())
}

#[tokio::test]
async fn a_byte_order_mark_is_passed_and_a_schema_registrys_bytes_are_named() -> Result<()> {
    let world = World::new(1).await?;
    let payloads: [&[u8]; 2] = [b"\xef\xbb\xbf{\"id\":1}", b"\0\0\0\0\x07{\"id\":2}"];
    world.produce(payloads.map(NewRecord::new)).await?;
    let consumer = Running::start(
        world
            .consumer()
            .id(IdSource::json("/id"))
            .build(script::handle)?,
    );
    world.wait_for_commit(2).await?;
    let failed = world.db.failed().await?;
    assert_eq!((world.db.count("effects").await?, failed.len()), (1, 1));
    let error = &failed[0].error;
    assert!(
        error.contains("schema registry") && !error.contains("no message id"),
        "{error}"
    );
    consumer.stop().await
}
