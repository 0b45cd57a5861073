//! The example shop, run as a user would run it.

use std::process::Command;

use anyhow::Result;
use oncebox_harness::{Kafka, Process, eventually, free_port};

use crate::rig::Rig;

#[tokio::test]
async fn the_shop_charges_declines_cancels_and_stops_on_sigterm() -> Result<()> {
    // A cluster of its own, since the example's topics have fixed names.
    let kafka = Kafka::start().await?;
    let (rig, port) = (Rig::on_kafka(&kafka).await?, free_port()?);
    for topic in ["orders", "payments", "declined-cards"] {
        kafka.create_topic(topic, 2, &[]).await?;
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_example-shop"));
    command
        .env("DATABASE_URL", rig.database.url())
        .env("KAFKA_BROKERS", kafka.brokers());
    let shop = Process::spawn("shop", command.env("LISTEN", format!("127.0.0.1:{port}")))?;

    let client = reqwest::Client::builder().no_proxy().build()?;
    for (key, cents, order) in [
        (1, 500, "1"),
        (1, 500, "1"),
        (2, 900_000, "2"),
        (3, 900_000, "3"),
    ] {
        eventually("the shop answers", || async {
            let request = client
                .post(format!("http://127.0.0.1:{port}/orders"))
                .header("x-customer", "ada");
            let response = request
                .header("idempotency-key", key)
                .json(&serde_json::json!({ "cents": cents }))
                .send()
                .await?;
            assert_eq!(
                (response.status().as_u16(), &*response.text().await?),
                (201, order)
            );
            Ok(true)
        })
        .await?;
    }
    rig.oncebox("timers fire pay/2").await?;
    rig.until("array_agg(state order by id) = '{paid,cancelled,open}' from orders")
        .await?;
    rig.until("sum(next_offset) >= 2 from oncebox.inbox_offsets where consumer = 'notifications'")
        .await?;
    assert!(shop.terminate().await?.success());
    let log = shop.log();
    assert_eq!(
        [
            log.matches("the bank moves 500 cents").count(),
            log.matches("your card was declined").count()
        ],
        [1, 1],
        "{log}"
    );
    assert_eq!(
        rig.count("inbox_instance where reason = 'it was shut down'")
            .await?,
        3
    );
    assert_eq!(rig.json("status").await?["leader"], serde_json::Value::Null);
    Ok(())
}
