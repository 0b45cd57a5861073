//! The three incidents of the operating guide, played out with the command alone.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use deadpool_postgres::Transaction;
use oncebox_inbox::{Failure, Message};
use serde_json::json;

use crate::{
    script,
    world::{Running, World, record},
};

const PAYMENTS: [(&str, i32); 5] = [("a", 10), ("a", 13), ("a", 20), ("b", 13), ("c", 30)];

async fn pay(world: &World<'_>) -> Result<()> {
    let payments = PAYMENTS.map(|(order, amount)| record(order, amount));
    world.produce(payments).await
}

async fn correct(tx: &Transaction<'_>, message: &Message) -> Result<(), Failure> {
    script::handle(tx, message).await
}

#[tokio::test]
async fn a_provider_is_down() -> Result<()> {
    let (world, down) = (World::new(2).await?, Arc::new(AtomicBool::new(true)));
    let is_down = down.clone();
    let consumer =
        world
            .consumer()
            .build(async move |tx, message| match is_down.load(Relaxed) {
                true => Err(Failure::unavailable("the provider answers 503")),
                false => correct(tx, message).await,
            })?;
    let (health, running) = (consumer.health(), Running::start(consumer));
    pay(&world).await?;

    world.shows("retrying", "the provider answers 503").await?;
    let shown = world.shows("stalled", "the provider answers 503").await?;
    assert_eq!((&shown["lag"], &shown["set_aside"]), (&json!(5), &json!(0)));
    assert!(shown["oldest_seconds"].as_f64() > Some(10.0) && shown["since"].is_string());
    assert!(health.problem().is_some_and(|text| text.contains("503")));
    assert_eq!(
        world.json("status").await?["consumer_states"][0]["state"],
        "stalled"
    );
    let status = world.oncebox("status").await?;
    assert!(
        status.contains("is stalled") && status.contains("503"),
        "{status}"
    );
    assert_eq!(world.fates("--topic TOPIC --key c").await?, ["waiting"]);

    let pause = "pause --consumer NAME --reason the+provider+asked+us+to";
    assert_eq!(world.oncebox(pause).await?.trim(), "Paused.");
    world.shows("paused", "resume --consumer").await?;
    assert_eq!(health.problem(), None);
    down.store(false, Relaxed);
    world.oncebox("resume --consumer NAME").await?;
    world.wait_for_commit(5).await?;
    world.shows("flowing", "").await?;
    assert_eq!(world.db.values("a").await?, ["10", "13", "20"]);
    assert_eq!(world.fates("--topic TOPIC --key c").await?, ["processed"]);
    running.stop().await
}

#[tokio::test]
async fn a_handler_panics_on_one_amount() -> Result<()> {
    let world = World::new(2).await?;
    let buggy = Running::start(world.consumer().build(async |tx, message| {
        let amount: i32 = message.json()?;
        assert!(
            amount != 13,
            "cannot round {amount} at offset {}",
            message.offset()
        );
        correct(tx, message).await
    })?);
    pay(&world).await?;
    world.wait_for_commit(5).await?;

    assert_eq!(world.shows("flowing", "").await?["set_aside"], 2);
    let causes = world.json("failed list --consumer NAME --by-cause").await?;
    assert_eq!(causes.as_array().map(Vec::len), Some(1));
    assert_eq!(
        causes[0]["cause"],
        "the handler panicked: cannot round # at offset #"
    );
    let order = "--topic TOPIC --key a";
    assert_eq!(
        world.fates(order).await?,
        ["processed", "failed", "waiting"]
    );
    let trace = world.oncebox(&format!("trace {order}")).await?;
    assert!(trace.contains("cannot round 13"), "{trace}");

    buggy.stop().await?;
    let fixed = Running::start(world.consumer().build(correct)?);
    let retry =
        "failed retry --consumer NAME --cause the+handler+panicked:+cannot+round+#+at+offset+#";
    assert_eq!(
        world.json(&format!("{retry} --dry-run")).await?["messages"],
        2
    );
    assert_eq!(world.json(retry).await?["messages"], 2);
    world.db.wait_for(5, "effects").await?;
    assert_eq!(world.db.values("a").await?, ["10", "13", "20"]);
    assert_eq!(world.fates(order).await?, ["processed"; 3]);
    fixed.stop().await
}

#[tokio::test]
async fn a_handler_skips_one_amount_and_is_then_fixed() -> Result<()> {
    let world = World::new(2).await?;
    let buggy = Running::start(world.consumer().build(
        async |tx, message| match message.json()? {
            13 => Ok(()),
            _ => correct(tx, message).await,
        },
    )?);
    pay(&world).await?;
    world.wait_for_commit(5).await?;
    assert_eq!(world.db.values("a").await?, ["10", "20"]);

    // The inbox did its part, so the handler is at fault.
    let trace = world.json("trace --topic TOPIC --key a --payloads").await?;
    let skipped = &trace["events"][1];
    assert_eq!(
        (&skipped["payload"], &skipped["id"]),
        (&json!("13"), &json!("a/13"))
    );
    assert_eq!(skipped["steps"][1]["state"], "processed");

    buggy.stop().await?;
    let fixed = Running::start(world.consumer().build(correct)?);
    let reprocess = "reprocess --consumer NAME --topic TOPIC --id a/13";
    let forecast = world.oncebox(&format!("{reprocess} --dry-run")).await?;
    assert!(
        forecast.starts_with("Would reprocess 1 message") && forecast.contains("--new-event-ids")
    );
    world.shows("flowing", "").await?;
    let reprocess = format!("{reprocess} --wait --actor on-call --reason 13+was+skipped");
    assert!(
        world
            .oncebox(&reprocess)
            .await?
            .contains("has finished, and ran 1 message")
    );
    assert_eq!(world.db.values("a").await?, ["10", "20", "13"]);
    assert_eq!(world.db.count("effects").await?, 4);
    assert_eq!(
        world.fates("--id a/13 --topic TOPIC").await?,
        ["processed reprocessed"]
    );

    let history = world.json("history").await?;
    let entry = ["actor", "action", "count", "reason", "finished"].map(|name| &history[0][name]);
    assert_eq!(
        json!(entry),
        json!(["on-call", "reprocess", 1, "13 was skipped", true])
    );
    assert_eq!(history.as_array().map(Vec::len), Some(1));
    fixed.stop().await
}
