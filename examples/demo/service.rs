//! The service: stores each new product, and announces it, in one transaction.

use anyhow::Result;
use deadpool_postgres::{Manager, Pool};
use oncebox_inbox::{Consumer, Inbox};
use oncebox_outbox::{Event, Outbox};
use serde::{Deserialize, Serialize};
use tokio_postgres::NoTls;

/// It has no unique key, so only the inbox stands between a duplicate and a second row.
pub(crate) const CREATE_TABLE: &str = "create table products (id bigint, title text)";

#[derive(Deserialize, Serialize)]
pub(crate) struct Product {
    pub(crate) id: i64,
    pub(crate) title: String,
}

pub(crate) async fn run(
    database_url: &str,
    brokers: &str,
    input: &str,
    output: String,
) -> Result<()> {
    let pool = Pool::builder(Manager::new(database_url.parse()?, NoTls)).build()?;
    let outbox = Outbox::new();

    // Named after its topic, so that demos on one cluster are not one consumer group.
    let consumer = Consumer::builder(Inbox::new(pool, &format!("catalog-{input}")), brokers)
        .topic(input)
        // By default Kafka waits much longer before it gives up on a killed consumer.
        .kafka_setting("session.timeout.ms", "6000")
        .build(async move |tx, message| {
            let product: Product = message.json()?;
            let insert = "insert into products values ($1, $2)";
            tx.execute(insert, &[&product.id, &product.title]).await?;
            let listed = Event::json(&output, &product)?.key(product.id);
            outbox.stage(tx, listed).await?;
            Ok(())
        })?;
    Ok(consumer.run(std::future::pending::<()>()).await?)
}
