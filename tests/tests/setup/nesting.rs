//! The compiler limits how deeply futures nest, and oncebox must leave a service room for its own.

use anyhow::Result;
use oncebox_inbox::{Consumer, Inbox, Message, Outcome};
use oncebox_outbox::{Event, Outbox};
use oncebox_relay::Relay;

use crate::migrated;

/// Ten futures around a call. If that is too deep, this file does not compile.
macro_rules! deep {
    ($call:expr) => { deep!($call; 1 2 3 4 5 6 7 8 9 10) };
    ($call:expr;) => { $call };
    ($call:expr; $_:tt $($rest:tt)*) => { async { deep!($call; $($rest)*).await } };
}

#[tokio::test]
#[allow(
    clippy::redundant_async_block,
    reason = "the blocks are what is tested"
)]
async fn each_entry_point_can_be_awaited_deep_inside_a_service() -> Result<()> {
    let (database, _client) = migrated().await?;
    let inbox = Inbox::new(database.pool(2), "deep");
    let staging = inbox.process("1", async |tx| {
        Ok(Outbox::new().stage(tx, Event::new("t", "v")).await?)
    });
    assert!(matches!(deep!(staging).await?, Outcome::Processed(_)));

    let brokers = format!("127.0.0.1:{}", oncebox_harness::free_port()?);
    let consumer = Consumer::builder(inbox, &brokers)
        .topic("t")
        .build(async |_, _| Ok(()))?;
    let copy = Message::new("t", "v").with_header("id", "1");
    assert_eq!(deep!(consumer.deliver(copy)).await?, Outcome::Duplicate);

    // Their futures need only be made.
    drop(Box::pin(deep!(consumer.run(async {}))));
    drop(Box::pin(deep!(
        Relay::builder(database.url(), brokers)
            .build()?
            .run(async {})
    )));
    Ok(())
}
