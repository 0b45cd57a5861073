//! Each way of passing a transaction that the docs and the compiler's notes advise.

use anyhow::Result;
use oncebox_inbox::Inbox;
use oncebox_outbox::{Event, Outbox};

use crate::migrated;

#[tokio::test]
async fn each_advised_spelling_stages_in_the_callers_transaction() -> Result<()> {
    let (database, mut client) = migrated().await?;
    let (outbox, event) = (Outbox::new(), || Event::new("t", "v"));
    let pool = sqlx::PgPool::connect(&database.url()).await?;
    for is_committed in [false, true] {
        let end = || {
            if is_committed {
                Ok(())
            } else {
                Err("rolled back".into())
            }
        };
        let on_sqlx = Inbox::new(pool.clone(), "sqlx");
        let plain = on_sqlx.process("plain", async |tx| {
            outbox.stage(&mut *tx, event()).await?;
            sqlx::query("select").execute(&mut **tx).await?;
            outbox.stage(tx, event()).await?;
            end()
        });
        assert_eq!(plain.await.is_ok(), is_committed);
        let declared_mut = on_sqlx.process("mut", async |mut tx| {
            outbox.stage(&mut tx, event()).await?;
            outbox.stage(&mut tx, event()).await?;
            end()
        });
        assert_eq!(declared_mut.await.is_ok(), is_committed);
        let on_deadpool = Inbox::new(database.pool(1), "deadpool");
        let shared = on_deadpool.process("id", async |tx| {
            outbox.stage(tx, event()).await?;
            outbox.stage(&tx, event()).await?;
            end()
        });
        assert_eq!(shared.await.is_ok(), is_committed);
    }
    let mut own = pool.begin().await?;
    outbox.stage(&mut own, event()).await?;
    own.commit().await?;
    let own = client.transaction().await?;
    outbox.stage(&own, event()).await?;
    assert_eq!(outbox.staged(&own).await?.len(), 8);
    Ok(())
}
