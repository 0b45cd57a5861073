//! Each recipe, on a database of the test kit.

use anyhow::Result;
use diesel_async::{AsyncConnection, AsyncPgConnection};
use oncebox_harness::Postgres;
use oncebox_inbox::{Consumer, Inbox};
use oncebox_outbox::Event;
use oncebox_testkit::{Kit, Provider};

use crate::protobuf::ParcelShipped;

async fn kit() -> Result<Kit> {
    let kit = Kit::start_on(&Postgres::shared().await?.database().await?.url()).await?;
    kit.execute("create table credits (account text, cents bigint check (cents > 0))")
        .await?;
    Ok(kit)
}

/// A failure leaves the id free, and a repeat does nothing.
async fn credits_once(
    mut kit: Kit,
    mut credit: impl AsyncFnMut(i64) -> Result<bool>,
) -> Result<()> {
    assert!(credit(-1).await.is_err());
    assert_eq!([credit(500).await?, credit(500).await?], [true, false]);
    let report = kit.settle().await?;
    let events: Vec<_> = report
        .published
        .iter()
        .map(|event| (event.topic(), event.key(), event.payload()))
        .collect();
    assert_eq!(
        events,
        [("account-credited", Some(&b"ada"[..]), Some(&b"500"[..]))]
    );
    report.assert_timers(&["remind/ada"]);
    Ok(())
}

#[tokio::test]
async fn diesel_credits_once() -> Result<()> {
    let kit = kit().await?;
    let mut connection = AsyncPgConnection::establish(kit.url()).await?;
    credits_once(kit, async |cents| {
        Ok(crate::diesel::credit(&mut connection, "m1", "ada", cents).await?)
    })
    .await
}

#[tokio::test]
async fn sea_orm_credits_once() -> Result<()> {
    let kit = kit().await?;
    let database = sea_orm::Database::connect(kit.url()).await?;
    credits_once(kit, async |cents| {
        Ok(crate::sea_orm::credit(&database, "m1", "ada", cents).await?)
    })
    .await
}

#[tokio::test]
async fn protobuf_goes_out_and_comes_back() -> Result<()> {
    let (mut kit, seen) = (kit().await?, Provider::new());
    let routes =
        Consumer::builder(Inbox::new(kit.pool(), "tracking"), "unused").routes(seen.clone());
    let routes = routes.on(async |_, shipped: ParcelShipped, _, seen| {
        seen.call(None, shipped.order);
        Ok(())
    });
    kit.add(&routes.build()?).await?;
    for order in [150, 0] {
        kit.send(Event::of(&ParcelShipped { order })).await?;
    }
    let report = kit.settle().await?;
    assert_eq!(report.published[0].payload(), Some(&[0x08, 0x96, 0x01][..]));
    // Protobuf writes no bytes for a default value, and an empty payload is no tombstone.
    assert_eq!(seen.effects(), [150, 0]);
    Ok(())
}
