//! Records without a payload, where ids come from the payload or the key.

use anyhow::Result;
use oncebox_harness::{NewRecord, Process};
use oncebox_inbox::{IdSource, Selection, Tombstones};

use crate::{
    script,
    world::{Running, World},
};

#[tokio::test]
async fn dedup_passes_tombstones_on_or_skips_them_and_trace_knows_their_ids() -> Result<()> {
    for (id, choice, expected) in [
        ("json:/id", "pass", "1,-,2,-"),
        ("content", "pass", "1,-,2,-"),
        ("json:/id", "skip", "1,2"),
    ] {
        let world = World::new(1).await?;
        let copy = world.kafka.topic(1).await?;
        let (row, delete) = (
            |id| NewRecord::new(format!(r#"{{"id":{id}}}"#)).key("k"),
            || NewRecord::default().key("k"),
        );
        world
            .produce([row(1), row(1), delete(), row(2), delete()])
            .await?;
        let words = format!(
            "dedup --from TOPIC --to {copy} --consumer NAME --id {id} --tombstones {choice}"
        );
        let dedup = Process::spawn("dedup", world.command(&words))?;
        world.wait_for_commit(5).await?;

        let copied = world
            .kafka
            .wait_for_records(&copy, expected.split(',').count())
            .await?;
        let shown = |record: &oncebox_harness::Record| {
            record
                .payload
                .as_ref()
                .map_or('-', |json| json[6].into())
                .to_string()
        };
        assert_eq!(
            copied.iter().map(shown).collect::<Vec<_>>().join(","),
            expected
        );
        assert_eq!(world.db.count("oncebox.inbox_set_aside").await?, 0);
        assert_eq!(
            world.fates("--topic TOPIC --key k").await?[1..],
            ["processed"; 3]
        );
        assert!(dedup.terminate().await?.success());
    }
    Ok(())
}

#[tokio::test]
async fn a_delete_is_never_taken_for_a_copy_of_its_keys_put() -> Result<()> {
    let world = World::new(1).await?;
    let by_key = || world.consumer().id(IdSource::key());
    let put = || NewRecord::new("put").key("k");
    let delete = NewRecord::default().key("k");
    world.produce([put(), put(), delete]).await?;
    let undecided = Running::start(by_key().build(script::handle)?);
    world.wait_for_commit(3).await?;
    undecided.stop().await?;
    let failed = world.db.failed().await?;
    assert_eq!(failed.len(), 1);
    assert!(format!("{failed:?}").contains("handle or skip tombstones"));

    let handling = by_key().tombstones(Tombstones::Handle);
    let consumer = Running::start(handling.build(script::handle)?);
    world.db.inbox().retry(&Selection::all()).await?;
    world.db.wait_for(1, "effects where value is null").await?;
    assert_eq!(world.db.count("effects").await?, 2);
    consumer.stop().await
}
