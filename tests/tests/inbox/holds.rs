//! The messages that wait behind one that is set aside, and how they are released.

use anyhow::Result;

use crate::world::Db;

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
