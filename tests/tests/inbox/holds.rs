//! The messages that wait behind one that is set aside, and how they are released.

use anyhow::Result;
use oncebox_inbox::{Failure, Selection};

use crate::{
    script,
    world::{Db, Running, World, numbered, record},
};

#[tokio::test]
async fn a_hold_that_ends_during_a_claim_never_splits_a_key() -> Result<()> {
    let db = Db::new().await?;
    db.execute(
        "insert into oncebox.inbox_set_aside
             (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, headers)
         select 'c', lane, lane, true, 'failed', 1, 't', 0, 0, '' from unnest('{k,other}'::bytea[]) as lane",
    )
    .await?;
    let operator = db.database.connect().await?;
    operator
        .batch_execute("set synchronous_commit = off")
        .await?;
    let toggling = async {
        loop {
            let toggle = "update oncebox.inbox_set_aside set holds = not holds where lane = 'k'";
            operator.batch_execute(toggle).await?;
        }
    };
    let claiming = async {
        for batch in 0..10 {
            let verdicts = format!(
                "select count(distinct verdict) from unnest((
                     select oncebox.inbox_accept('c', array_agg(('{batch}/' || n)::bytea),
                         array_agg('k'::bytea), array_agg(0::bigint), null, 60000, null, null)
                     from generate_series(1, 2000) as n)) as verdict"
            );
            assert_eq!(db.number(&verdicts).await?, 1);
        }
        Ok(())
    };
    tokio::select! {
        result = claiming => result,
        error = toggling => error,
    }
}

#[tokio::test]
async fn keys_that_stay_unavailable_do_not_starve_other_retries() -> Result<()> {
    let world = World::new(1).await?;
    // More than run at once, and all sorted before the last.
    world
        .produce(numbered(260, 0..1).chain([record("z", 0)]))
        .await?;
    let consumer = Running::start(world.consumer().build(async |tx, message| {
        if tx.query_typed("select from mended", &[]).await?.is_empty() {
            return Err(Failure::reject("not yet"));
        }
        match message.key() {
            Some(b"z") => script::handle(tx, message).await,
            _ => Err(Failure::unavailable("still down")),
        }
    })?);
    world.wait_for_commit(261).await?;
    world.db.mend().await?;
    assert_eq!(world.db.inbox().retry(&Selection::all()).await?, 261);
    world.db.wait_for(1, "effects").await?;
    consumer.stop().await?;
    assert_eq!(
        world
            .db
            .count("oncebox.inbox_set_aside where state = 'waiting'")
            .await?,
        260
    );
    Ok(())
}

#[tokio::test]
async fn a_batch_handler_gets_released_messages_in_batches_up_to_one_that_fails() -> Result<()> {
    let world = World::new(1).await?;
    let bad = |value| [record("k0", value).header("do", "reject")];
    let records = bad("first")
        .into_iter()
        .chain(numbered(1, 0..200))
        .chain(bad("second"));
    world.produce(records.chain(numbered(1, 200..300))).await?;
    let consumer = Running::start(world.consumer().build_batch(50, script::handle_all)?);
    world.wait_for_commit(302).await?;

    let inbox = world.db.inbox();
    inbox.discard(&Selection::all(), "bad").await?;
    world
        .db
        .wait_for(1, "oncebox.inbox_set_aside where state = 'failed'")
        .await?;
    world.db.assert_numbered(1, 200).await?;
    inbox.discard(&Selection::all(), "bad").await?;
    world.db.wait_for(300, "effects").await?;
    consumer.stop().await?;
    world.db.assert_numbered(1, 300).await?;
    let largest =
        "select max(n) from (select count(*) as n from effects group by xmin::text) as batches";
    assert_eq!(world.db.number(largest).await?, 50);
    assert_eq!(world.db.count("oncebox.inbox_set_aside").await?, 0);
    Ok(())
}
