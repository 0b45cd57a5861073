//! Typed events, and the choice of their handlers.

use std::time::Duration;

use anyhow::Result;
use deadpool_postgres::Transaction;
use metrics_exporter_prometheus::PrometheusBuilder;
use oncebox_inbox::{
    ErrorKind, Failure, IdSource, Inbox, Message, Selection, Tombstones, TypeSource,
};
use oncebox_outbox::Event;

use crate::{
    events::{Booked, Deposited, PaidIn, Registered, Unregistered, Withdrawn},
    notes::{consumer, kit, note, notes},
};

async fn deposit(
    tx: &Transaction<'_>,
    event: Deposited,
    _: &Message,
    (): &(),
) -> Result<(), Failure> {
    note(tx, &event.account, format!("+{}", event.cents)).await
}

async fn withdraw(
    tx: &Transaction<'_>,
    event: Withdrawn,
    _: &Message,
    (): &(),
) -> Result<(), Failure> {
    note(tx, &event.account, format!("-{}", event.cents)).await
}

async fn close(tx: &Transaction<'_>, message: &Message, (): &()) -> Result<(), Failure> {
    note(
        tx,
        str::from_utf8(message.key().unwrap_or_default())?,
        "closed",
    )
    .await
}

fn foreign(topic: &str, id: u32, payload: &str) -> Message {
    Message::new(topic, payload)
        .with_header("id", id.to_string())
        .with_key(id.to_string())
}

#[tokio::test]
async fn a_type_gives_its_topic_key_and_name_and_an_alias_reaches_its_route() -> Result<()> {
    let mut kit = kit().await?;
    kit.add(
        &consumer(&kit, "bank")
            .routes(())
            .on(deposit)
            .on(withdraw)
            .build()?,
    )
    .await?;
    kit.send(Event::of(&Deposited::new("ada", 5)).cloud_event("/bank", "other"))
        .await?;
    kit.send(Event::of(&Withdrawn::new("ada", 2))).await?;
    kit.send(Event::of(&PaidIn::new("ada", 1))).await?;
    let first = &kit.settle().await?.published[0];
    let parts = [
        Some(first.topic().as_bytes()),
        first.key(),
        first.header("type"),
        first.header("content-type"),
        first.payload(),
    ];
    let expected = [
        "accounts",
        "ada",
        "deposited",
        "application/json",
        r#"{"account":"ada","cents":5}"#,
    ];
    assert_eq!(parts, expected.map(|part| Some(part.as_bytes())));
    assert_eq!(notes(&kit.pool()).await?, ["ada: +5", "ada: -2", "ada: +1"]);
    Ok(())
}

#[tokio::test]
async fn other_teams_name_their_types_in_their_own_ways() -> Result<()> {
    let mut kit = kit().await?;
    let routes = ["cloud", "header", "field", "single"]
        .into_iter()
        .fold(consumer(&kit, "bank").routes(()), |routes, topic| {
            routes.on_topic(topic, deposit)
        });
    let routes = routes
        .type_of("header", TypeSource::header("Kind"))
        .type_of("field", TypeSource::json("/meta/kind"));
    kit.add(
        &routes
            .type_of("single", TypeSource::fixed("deposited"))
            .skip_unknown()
            .build()?,
    )
    .await?;
    let payload = |cents| {
        format!(
            "\u{feff}{{\"account\": \"ada\", \"cents\": {cents}, \"meta\": {{\"kind\": \"paid-in\"}}}}\r\n"
        )
    };
    kit.send_message(foreign("cloud", 1, &payload("1")).with_header("ce_type", "deposited"));
    kit.send_message(
        foreign("header", 2, &payload("2"))
            .with_header("Kind", "deposited")
            .with_header("type", "other"),
    );
    kit.send_message(foreign("field", 3, &payload("3")));
    kit.send_message(foreign("single", 4, &payload("4")));
    // One that names no type is not unknown, and so is not skipped.
    kit.send_message(foreign("cloud", 5, &payload("5")));
    kit.send_message(foreign("header", 6, &payload("6")).with_header("kind", "deposited"));
    kit.send_message(foreign("field", 7, "<xml/>"));
    kit.send_message(foreign("single", 8, &payload("\"s3cret\"")));
    let report = kit.settle().await?;
    let problems = [
        "neither the header `type` nor `ce_type`",
        "another letter case",
        "the payload is XML",
        "unexpected value at line 1",
    ];
    report.assert_set_aside(&problems.map(|problem| ("bank", problem)));
    assert!(
        report
            .set_aside
            .iter()
            .all(|stuck| !stuck.error.contains("s3cret"))
    );
    assert_eq!(
        notes(&kit.pool()).await?,
        ["ada: +1", "ada: +2", "ada: +3", "ada: +4"]
    );
    Ok(())
}

#[tokio::test]
async fn an_unknown_type_holds_its_key_or_is_skipped_and_counted() -> Result<()> {
    let (mut kit, recorder) = (kit().await?, PrometheusBuilder::new().build_recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);
    kit.add(&consumer(&kit, "strict").routes(()).on(deposit).build()?)
        .await?;
    kit.add(
        &consumer(&kit, "lenient")
            .routes(())
            .on(withdraw)
            .skip_unknown()
            .build()?,
    )
    .await?;
    kit.send(Event::of(&Withdrawn::new("ada", 2))).await?;
    kit.send(Event::of(&Deposited::new("ada", 5))).await?;
    kit.settle().await?.assert_set_aside(&[(
        "strict",
        r#"no route takes the type "withdrawn", only deposited, paid-in"#,
    )]);
    assert_eq!(notes(&kit.pool()).await?, ["ada: -2"]);
    let counted = r#"oncebox_inbox_skipped_total{consumer="lenient",topic="accounts",reason="unknown_type"} 1"#;
    assert!(
        recorder.handle().render().contains(counted),
        "{}",
        recorder.handle().render()
    );

    Inbox::new(kit.pool(), "strict")
        .discard(&Selection::all(), "not ours")
        .await?;
    kit.settle().await?.assert_set_aside(&[]);
    assert_eq!(notes(&kit.pool()).await?, ["ada: -2", "ada: +5"]);
    Ok(())
}

#[tokio::test]
async fn a_skipped_type_needs_no_id_and_uses_up_none() -> Result<()> {
    let mut kit = kit().await?.hostile(1);
    let builders = [
        consumer(&kit, "content").id(IdSource::content()),
        consumer(&kit, "json").id(IdSource::json("/account")),
        consumer(&kit, "window")
            .id(IdSource::key())
            .window(Duration::from_secs(60)),
    ];
    for builder in builders {
        kit.add(&builder.routes(()).on(deposit).skip_unknown().build()?)
            .await?;
    }
    kit.send(
        Event::new("accounts", "{}")
            .key("ada")
            .header("type", "other"),
    )
    .await?;
    kit.send(Event::of(&Withdrawn::new("ada", 5))).await?;
    kit.send(Event::of(&Deposited::new("ada", 5))).await?;
    kit.settle().await?.assert_set_aside(&[]);
    assert_eq!(notes(&kit.pool()).await?, ["ada: +5"; 3]);
    Ok(())
}

#[tokio::test]
async fn routes_that_clash_or_are_missing_are_refused_when_they_are_built() -> Result<()> {
    let kit = kit().await?;
    let routes = || consumer(&kit, "bank").routes(()).on(deposit);
    let mistakes = [
        (
            routes().on(deposit).build(),
            r#"two routes take the type "deposited" on "accounts""#,
        ),
        (
            routes().on(async |_, _: PaidIn, _, ()| Ok(())).build(),
            r#"two routes take the type "paid-in""#,
        ),
        (
            routes()
                .on_tombstone("accounts", close)
                .on_tombstone("accounts", close)
                .build(),
            "two routes take the tombstones",
        ),
        (
            routes()
                .type_of("acounts", TypeSource::header("kind"))
                .build(),
            r#"the topic "acounts" has no route"#,
        ),
        (
            routes()
                .type_of("accounts", TypeSource::json("kind"))
                .build(),
            "is not a JSON pointer",
        ),
        (
            routes()
                .type_of("accounts", TypeSource::fixed("other"))
                .build(),
            "which has no route",
        ),
        (
            consumer(&kit, "bank")
                .topic("more")
                .routes(())
                .on(deposit)
                .build(),
            r#"the topic "more" has no route"#,
        ),
        (consumer(&kit, "bank").routes(()).build(), "no topic"),
        (
            consumer(&kit, "bank")
                .id(IdSource::content())
                .routes(())
                .on(deposit)
                .on(withdraw)
                .build(),
            "two types with one payload would be duplicates",
        ),
    ];
    for (built, problem) in mistakes {
        let error = built.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(problem),
            "{error}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_tombstone_is_routed_skipped_or_set_aside() -> Result<()> {
    let mut kit = kit().await?.hostile(3);
    let by_payload = |name| consumer(&kit, name).id(IdSource::json("/cents"));
    let booked = async |_: &Transaction<'_>, _: Booked, _: &Message, (): &()| Ok(());
    let consumers = [
        by_payload("handles")
            .tombstones(Tombstones::Skip)
            .routes(())
            .on(deposit)
            .on(booked)
            .on_tombstone("accounts", close)
            .build()?,
        consumer(&kit, "has no route")
            .routes(())
            .on(booked)
            .build()?,
        by_payload("finds no id").routes(()).on(booked).build()?,
    ];
    for consumer in &consumers {
        kit.add(consumer).await?;
    }
    for cents in [1, 2] {
        kit.send(Event::of(&Deposited::new("ada", cents))).await?;
        kit.send(Event::tombstone("accounts", "ada")).await?;
    }
    kit.send(Event::tombstone("ledger", "ada")).await?;
    kit.settle().await?.assert_set_aside(&[
        ("has no route", "add `on_tombstone`"),
        ("finds no id", "handle or skip tombstones"),
    ]);
    assert_eq!(
        notes(&kit.pool()).await?,
        ["ada: +1", "ada: closed", "ada: +2", "ada: closed"]
    );
    Ok(())
}

#[tokio::test]
async fn json_behind_a_registrys_bytes_is_written_read_and_deduplicated() -> Result<()> {
    let mut kit = kit().await?;
    let routes = consumer(&kit, "bank")
        .id(IdSource::registry_json("/cents"))
        .routes(());
    let routes =
        routes.on(async |tx, event: Registered, _, ()| note(tx, &event.account, event.cents).await);
    kit.add(
        &routes
            .type_of("registry", TypeSource::registry_json("/account"))
            .build()?,
    )
    .await?;
    for _ in 0..2 {
        kit.send(Event::of(&Registered::new("registered", 1)))
            .await?;
    }
    kit.send_message(Message::new(
        "registry",
        *b"\0\0\0\0\x09{\"account\":\"registered\",\"cents\":2}",
    ));
    kit.send_message(Message::new(
        "registry",
        r#"{"account":"registered","cents":3}"#,
    ));
    let report = kit.settle().await?;
    assert!(
        report.published[0]
            .payload()
            .is_some_and(|payload| payload.starts_with(b"\0\0\0\x01\x02{"))
    );
    report.assert_set_aside(&[("bank", "does not begin with a schema registry's five bytes")]);
    assert_eq!(
        notes(&kit.pool()).await?,
        ["registered: 1", "registered: 2"]
    );

    let refused = kit
        .send(Event::of(&Unregistered::new("ada", 1)))
        .await
        .unwrap_err();
    assert!(
        refused.to_string().contains("needs the id of its schema"),
        "{refused}"
    );
    Ok(())
}
