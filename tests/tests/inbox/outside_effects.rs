//! Effects that no transaction can take back.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;
use oncebox_harness::eventually;
use oncebox_inbox::{Failure, Inbox, Message, Selection};

use crate::world::{Db, Running, World, record, without_kafka};

#[tokio::test]
async fn the_idempotency_key_is_stable_for_an_occurrence_and_differs_between_them() -> Result<()> {
    let db = Db::new().await?;
    let keys = Arc::new(Mutex::new(Vec::new()));
    let key_for = async |name: &str, windowed: bool, id: &str, minute: u64| -> Result<_> {
        let mut builder = without_kafka(Inbox::new(db.database.pool(1), name));
        if windowed {
            builder = builder.window(Duration::from_secs(60));
        }
        let seen = keys.clone();
        let consumer = builder.build(async move |_, message| {
            seen.lock().unwrap().push([
                message.idempotency_key(),
                message.derive_id("a"),
                message.derive_id("b"),
            ]);
            Err("roll back".into())
        })?;
        let message = Message::new("t", "")
            .with_header("id", id)
            .with_position(0, fastrand::i64(0..1000));
        consumer
            .deliver(message.with_timestamp(UNIX_EPOCH + Duration::from_secs(60 * minute)))
            .await
            .unwrap_err();
        Ok(keys.lock().unwrap().pop().unwrap())
    };

    let first = key_for("one", false, "x", 0).await?;
    assert_eq!(key_for("one", false, "x", 5).await?, first);
    // Providers and other services store these, so a release must never change them.
    assert_eq!(first[0].to_string(), "e38f5d25-2199-8df0-8af9-2a2b6ca61600");
    let in_window = key_for("one", true, "x", 0).await?;
    assert_eq!(key_for("one", true, "x", 0).await?, in_window);
    let others = [
        key_for("two", false, "x", 0).await?,
        key_for("one", false, "y", 0).await?,
        key_for("one", true, "x", 5).await?,
    ];
    let all: HashSet<_> = others
        .iter()
        .chain([&first, &in_window])
        .flatten()
        .collect();
    assert_eq!(all.len(), 15);
    Ok(())
}

#[tokio::test]
async fn at_most_once_repeats_only_what_certainly_did_not_happen() -> Result<()> {
    let world = World::new(1).await?;
    let steps = [
        ("sent", "ok"),
        ("sent", "ok"),
        ("doubt", "error"),
        ("doubt", "ok"),
        ("doubt", "panic"),
    ];
    let more = [
        ("down", "unavailable"),
        ("down", "ok"),
        ("refused", "reject"),
        ("refused", "ok"),
    ];
    world
        .produce(
            steps
                .into_iter()
                .chain(more)
                .map(|(key, value)| record(key, value)),
        )
        .await?;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let consumer = Running::start(world.consumer().build_at_most_once(async move |message| {
        let id = message.id().to_string();
        let earlier = {
            let mut calls = seen.lock().unwrap();
            calls.push(id.clone());
            calls.iter().filter(|call| **call == id).count() - 1
        };
        match (message.payload().unwrap_or_default(), earlier) {
            (b"error", 0) => Err("the provider timed out".into()),
            (b"panic", 0) => panic!("scripted panic"),
            (b"unavailable", 0 | 1) => Err(Failure::unavailable("connection refused")),
            (b"reject", 0) => Err(Failure::reject("no such number")),
            _ => Ok(()),
        }
    })?);
    world.wait_for_commit(9).await?;
    let calls_of = |key: &str| {
        let calls = calls.lock().unwrap();
        calls
            .iter()
            .filter_map(|id| id.strip_prefix(key))
            .collect::<Vec<_>>()
            .concat()
    };
    assert_eq!(calls_of("sent"), "/ok");
    assert_eq!(calls_of("doubt"), "/error/ok/panic");
    assert_eq!(calls_of("down"), "/unavailable/unavailable/unavailable/ok");
    assert_eq!(calls_of("refused"), "/reject");
    let mut listed: Vec<_> = world
        .db
        .failed()
        .await?
        .iter()
        .map(|f| (f.message.offset(), f.in_doubt, f.holds_key))
        .collect();
    listed.sort_unstable();
    assert_eq!(
        listed,
        [(2, true, false), (4, true, false), (7, false, true)]
    );

    world.db.inbox().retry(&Selection::all()).await?;
    eventually("all are sent", || async {
        Ok(world.db.count("oncebox.inbox_set_aside").await? == 0)
    })
    .await?;
    assert_eq!(calls_of("doubt"), "/error/ok/panic/error/panic");
    assert_eq!(calls_of("refused"), "/reject/reject/ok");
    consumer.stop().await
}

#[tokio::test]
async fn at_most_once_leaves_a_message_in_doubt_after_a_crash_and_goes_on() -> Result<()> {
    let world = World::new(1).await?;
    let arguments = [
        "--at-most-once",
        "--handler-timeout",
        "3s",
        "-X",
        "group.instance.id",
        "only",
    ];
    world
        .produce([record("k", 1).header("do", "crash"), record("k", 2)])
        .await?;
    assert_eq!(world.service(&arguments)?.wait().await?.code(), Some(70));

    world.db.mend().await?;
    let _service = world.service(&arguments)?;
    world.db.wait_for(1, "effects").await?;
    assert_eq!(
        (world.db.tries().await?, world.db.values("k").await?),
        (1, vec!["2".to_owned()])
    );
    let failed = world.db.failed().await?;
    assert_eq!(
        (failed.len(), failed[0].in_doubt, failed[0].message.offset()),
        (1, true, 0)
    );
    Ok(())
}
