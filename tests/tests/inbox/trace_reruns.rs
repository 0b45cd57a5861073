//! What `oncebox trace` says of reruns.

use anyhow::Result;

use crate::world::{World, record};

/// Unlike the command, this does not wait for the consumer.
async fn ask_for_rerun(world: &World<'_>, key: &str) -> Result<String> {
    let sql = "select rerun_id::text from oncebox.inbox_request_rerun(
        $1, null, $2, null, null, null, false, false, 'test', '{}', null, null, null)";
    let client = world.db.database.connect().await?;
    let params = [&world.db.name as _, &key.as_bytes() as _];
    Ok(client.query_one(sql, &params).await?.get(0))
}

#[tokio::test]
async fn every_rerun_is_shown_with_what_came_of_it_or_why_it_waits() -> Result<()> {
    let world = World::new(1).await?;
    let fates = async |key| world.fates(&format!("--topic TOPIC --key {key}")).await;
    let says = async |id: &str, text: &str| {
        let trace = format!("trace --topic TOPIC --id {id}");
        let trace = world.oncebox(&trace).await?;
        anyhow::ensure!(trace.contains(text), "no {text:?} in {trace}");
        Ok(())
    };
    let cancel = async |id| {
        let words = format!("reprocess --consumer NAME --cancel {id}");
        world.oncebox(&words).await
    };
    world.db.mend().await?;
    let running = world.start()?;
    let fragile = record("a", 1).header("do", "reject");
    let records = [fragile, record("a", 2), record("b", 1), record("b", 2)];
    world.produce(records).await?;
    world.wait_for_commit(4).await?;

    world.reprocess("--key b").await?;
    world.reprocess("--id b/1").await?;
    assert_eq!(
        fates("b").await?,
        ["processed reprocessed reprocessed", "processed reprocessed"]
    );
    let trace = world.json("trace --topic TOPIC --id b/1").await?;
    let steps = &trace["events"][0]["steps"];
    assert!(steps[2]["at"].is_null() && steps[3]["at"].is_string());

    world.db.execute("delete from mended").await?;
    let held = ask_for_rerun(&world, "a").await?;
    let failed = "oncebox.inbox_set_aside where state = 'failed'";
    world.db.wait_for(1, failed).await?;
    assert_eq!(fates("a").await?, ["processed failed", "processed waiting"]);
    let number = world
        .db
        .number(&format!("select seq from {failed}"))
        .await?;
    says("a/2", &format!("behind the failed message {number}")).await?;

    running.stop().await?;
    world
        .oncebox("failed discard --consumer NAME --all --reason test")
        .await?;
    says(
        "a/2",
        "it is queued; no instance of the consumer is known to run",
    )
    .await?;
    let unsearched = ask_for_rerun(&world, "b").await?;
    says(
        "b/2",
        "not queued yet; no instance of the consumer is known to run",
    )
    .await?;
    world.oncebox("pause --consumer NAME").await?;
    says("a/2", "the consumer is paused").await?;

    cancel(held).await?;
    cancel(unsearched).await?;
    assert_eq!(
        fates("a").await?,
        ["processed discarded", "processed cancelled"]
    );
    assert_eq!(fates("b").await?[1], "processed reprocessed cancelled");
    says("a/2", "before this message ran").await?;

    // As if a later rerun had handled it. That must not be credited to the cancelled one.
    ask_for_rerun(&world, "a").await?;
    let ran = "update oncebox.inbox_rerun_partition
            set done = true, start_offset = 0, next_offset = 4, end_offset = 4 where not done;
        update oncebox.inbox set rerun_at = now() where id in ('a/1', 'a/2')";
    world.db.execute(ran).await?;
    assert_eq!(
        fates("a").await?,
        [
            "processed discarded reprocessed",
            "processed cancelled reprocessed"
        ]
    );
    says("a/2", "cannot tell whether this message had run").await
}
