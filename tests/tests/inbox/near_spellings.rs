//! An id or a type that is where another framework puts it. It is named and never read, since a guess
//! could take two messages for one.

use anyhow::{Result, ensure};
use deadpool_postgres::Transaction;
use oncebox_harness::NewRecord;
use oncebox_inbox::{EventType, Failure, IdSource, IntoKey, Message, TypeSource};

use crate::world::{Running, World};

#[derive(serde::Deserialize, serde::Serialize)]
struct Paid {}

impl EventType for Paid {
    const TOPIC: &str = "unused";
    const NAME: &str = "paid";

    fn key(&self) -> impl IntoKey {
        "unused"
    }
}

async fn pay(_: &Transaction<'_>, _: Paid, _: &Message, (): &()) -> Result<(), Failure> {
    Ok(())
}

fn header(name: &str) -> NewRecord {
    NewRecord::new("{}").header(name, "s3cret")
}

/// Each record must be set aside with its advice. An empty one means that nothing may be suggested.
async fn expect_advice(
    id: &str,
    type_source: TypeSource,
    cases: Vec<(NewRecord, &str)>,
) -> Result<()> {
    let world = World::new(1).await?;
    let (records, advice): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    world.produce(records).await?;
    let routes = world.consumer().id(id.parse::<IdSource>()?).routes(());
    let routes = routes.on_topic(&world.topic, pay).skip_unknown();
    let consumer = Running::start(routes.type_of(&world.topic, type_source).build()?);
    world.wait_for_commit(advice.len() as i64).await?;
    let mut failed = world.db.failed().await?;
    failed.sort_by_key(|failed| failed.message.offset());
    assert_eq!(failed.len(), advice.len());
    let errors = failed.iter().map(|message| &message.error);
    let wrong = Vec::from_iter(errors.zip(advice).filter(|(error, advice)| {
        !error.contains(advice)
            || advice.is_empty() && error.contains("The record has")
            || error.contains("s3cret")
    }));
    ensure!(wrong.is_empty(), "{wrong:#?}");
    consumer.stop().await
}

#[tokio::test]
async fn an_id_under_another_name_is_pointed_out() -> Result<()> {
    let json = NewRecord::new;
    let cloud_event = r#"{"specversion":"1.0","source":"/s3cret","id":"s3cret"}"#;
    #[rustfmt::skip]
    let usual = vec![
        (header("message_id"), "`header:message_id`"),
        (header("X-Event-ID"), "`header:X-Event-ID`"),
        (header("ce-id"), "`header:ce-id`"),
        (header("_watermill_message_uuid"), "`header:_watermill_message_uuid`"),
        (header("cap-msg-id"), "`header:cap-msg-id`"),
        (header("axon-message-id"), "`header:axon-message-id`"),
        (json(cloud_event), "`cloudevent`"),
        (json(r#"{"messageId":"s3cret","message":{}}"#), "`json:/messageId`"),
        // These name something other than the message.
        (header("correlation-id"), ""),
        (header("original-message-id"), ""),
        (json(r#"{"id":"s3cret"}"#), ""),
        (header("message\nid"), ""),
        (NewRecord::new("{}").header("event_id", ""), ""),
    ];
    #[rustfmt::skip]
    let in_payload = vec![
        (json(r#"{"Meta":{"event_id":"s3cret"}}"#), "`json:/Meta/event_id`"),
        (json(r#"{"meta":{"messageId":1}}"#), "`json:/meta/messageId`"),
        (json(r#"{"meta":{"id":1,"s3cret":2,"event_id":{}}}"#), ""),
    ];
    let named = vec![
        (header("Order_Ref"), "`header:Order_Ref`"),
        (header("id"), ""),
    ];
    let cloud = vec![(
        header("ce-id").header("ce-source", "/s3cret"),
        "`header:ce-id`",
    )];
    tokio::try_join!(
        expect_advice("default", TypeSource::default(), usual),
        expect_advice("json:/meta/eventId", TypeSource::default(), in_payload),
        expect_advice("header:order-ref", TypeSource::default(), named),
        expect_advice("cloudevent", TypeSource::default(), cloud),
    )?;
    Ok(())
}

#[tokio::test]
async fn a_type_under_another_name_is_pointed_out() -> Result<()> {
    let json = NewRecord::new;
    #[rustfmt::skip]
    let usual = vec![
        (header("Type"), r#"TypeSource::header("Type")"#),
        (header("__TypeId__"), r#"TypeSource::header("__TypeId__")"#),
        (header("eventType"), r#"TypeSource::header("eventType")"#),
        (header("ce-type"), r#"TypeSource::header("ce-type")"#),
        (header("MT-MessageType"), r#"TypeSource::header("MT-MessageType")"#),
        (header("name"), r#"TypeSource::header("name")"#),
        (json(r#"{"specversion":"1.0","type":"s3cret"}"#), r#"TypeSource::json("/type")"#),
        (header("content-type"), ""),
        (json(r#"{"name":"s3cret"}"#), ""),
    ];
    let in_payload = vec![(
        json(r#"{"@type":"s3cret"}"#),
        r#"TypeSource::json("/@type")"#,
    )];
    tokio::try_join!(
        expect_advice("position", TypeSource::default(), usual),
        expect_advice("position", TypeSource::json("/type"), in_payload),
    )?;
    Ok(())
}
