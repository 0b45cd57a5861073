//! `examples/order_timeouts.rs`, run as a user would run it.

use std::process::Command;

use anyhow::Result;
use oncebox_harness::{Kafka, NewRecord, Process};

use crate::rig::{Rig, payloads};

#[tokio::test]
async fn only_the_timer_that_was_set_last_cancels_an_unpaid_order() -> Result<()> {
    // A cluster of its own, since the example's topics have fixed names.
    let kafka = Kafka::start().await?;
    let rig = Rig::on_kafka(&kafka).await?;
    for topic in ["opened", "extended", "paid", "timeout", "cancelled"] {
        kafka
            .create_topic(&format!("order-{topic}"), 1, &[])
            .await?;
    }
    let send = async |topic, order: i32| {
        let record = NewRecord::new(order.to_string()).id(uuid::Uuid::new_v4());
        kafka.produce(topic, [record]).await
    };
    let mut example = Command::new(env!("CARGO_BIN_EXE_example-order-timeouts"));
    example
        .env("DATABASE_URL", rig.database.url())
        .env("KAFKA_BROKERS", kafka.brokers());
    let _example = Process::spawn("example", example)?;
    for order in 1..=4 {
        send("order-opened", order).await?;
    }
    rig.until("count(*) = 4 from oncebox.outbox_timer").await?;

    // Order 1 is paid in time. The timers of 2 and 3 fire just before a payment and an extension.
    rig.oncebox("timers fire pay/2 pay/3").await?;
    send("order-paid", 1).await?;
    send("order-paid", 2).await?;
    send("order-extended", 3).await?;
    rig.until("count(*) = 7 from oncebox.inbox").await?;
    rig.oncebox("timers fire pay/4").await?;
    let _relay = rig.relay("")?;
    rig.until("count(*) = 10 from oncebox.inbox").await?;

    let states = "select array_agg(state order by id) from checkouts";
    assert_eq!(
        rig.value::<Vec<String>>(states).await?,
        ["paid", "paid", "open", "cancelled"]
    );
    assert_eq!(payloads(&rig.published("order-cancelled", 1).await?), ["4"]);
    assert_eq!(
        rig.value::<String>("select name from oncebox.outbox_timer")
            .await?,
        "pay/3"
    );
    Ok(())
}
