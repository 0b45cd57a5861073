//! What is recorded about an at-most-once effect, and what an operator is shown of it.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use oncebox_harness::{Mishap, Proxy, contains, run};
use oncebox_inbox::{ErrorKind, Failure, Message, Selection};

use crate::world::{Db, Running, World, record, without_kafka};

#[tokio::test]
async fn the_operator_is_shown_the_key_that_the_provider_got() -> Result<()> {
    let db = Db::new().await?;
    let keys = |message: &Message| (message.idempotency_key(), message.derive_id("a"));
    let seen = Arc::new(Mutex::new(None));
    let sent = seen.clone();
    let builder = without_kafka(db.inbox());
    let consumer =
        builder
            .window(Duration::from_secs(60))
            .build_at_most_once(async move |message| {
                *sent.lock().unwrap() = Some(keys(message));
                Err("the provider timed out".into())
            })?;
    let message = Message::new("t", "").with_header("id", "long".repeat(50));
    assert_eq!(
        consumer.deliver(message).await.unwrap_err().kind(),
        ErrorKind::SetAside
    );

    let seen = seen.lock().unwrap().unwrap();
    let listed = db.failed().await?.remove(0);
    db.inbox().discard(&Selection::all(), "it was sent").await?;
    let discarded = db.inbox().discarded(&Selection::all(), 1).await?.remove(0);
    for shown in [&listed, &discarded] {
        assert_eq!(
            (shown.idempotency_key, keys(&shown.message)),
            (Some(seen.0), seen)
        );
    }
    let id = listed.id.to_string();
    for format in [&[][..], &["--json"]] {
        let output =
            run(db.cli(&[&["failed", "show", &id, "--consumer", &db.name], format].concat()))
                .await?;
        assert!(output.contains(&seen.0.to_string()), "{output}");
    }
    Ok(())
}

#[tokio::test]
async fn an_effect_that_never_began_is_neither_in_doubt_nor_an_attempt() -> Result<()> {
    let world = World::new(1).await?;
    let proxy = Proxy::to(world.db.database.port())?;
    let mut begun = false;
    let lost = proxy.on_request(Mishap::LoseReply, move |chunk| {
        begun |= contains(chunk, "the effect was begun");
        begun && contains(chunk, "COMMIT\0")
    });
    let inbox = world.db.inbox_via(proxy.port(), 1);
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    world.produce([record("k", 0)]).await?;
    let consumer = Running::start(world.consumer_on(inbox).build_at_most_once(
        async move |_| match counted.fetch_add(1, Relaxed) {
            0 | 1 => Err(Failure::unavailable("connection refused")),
            _ => Err(Failure::reject("no such number")),
        },
    )?);
    lost.fired().await?;
    world
        .db
        .wait_for(1, "oncebox.inbox_set_aside where state = 'failed'")
        .await?;
    consumer.stop().await?;
    assert_eq!(
        (calls.load(Relaxed), world.db.failed().await?[0].attempts),
        (3, 1)
    );
    Ok(())
}

#[tokio::test]
async fn a_slow_claim_does_not_shorten_the_time_that_an_effect_is_given() -> Result<()> {
    let db = Db::new().await?;
    db.execute(
        "create function dawdle() returns trigger language plpgsql
             as 'begin perform pg_sleep(1); return null; end';
         create trigger dawdle after insert on oncebox.inbox execute function dawdle()",
    )
    .await?;
    let builder = without_kafka(db.inbox());
    let consumer = builder.build_at_most_once(async |_| std::future::pending().await)?;
    tokio::select! {
        result = consumer.deliver(Message::new("t", "").with_header("id", "a")) => panic!("{result:?}"),
        begun = db.wait_for(1, "oncebox.inbox_set_aside") => begun?,
    }
    let given = "oncebox.inbox_set_aside where busy_until - set_aside_at >= interval '41 s'";
    assert_eq!(db.count(given).await?, 1);
    Ok(())
}
