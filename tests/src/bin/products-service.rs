//! Stores each product from the topic `product-created` once, and announces it on `product-listed`.
//!
//! `.ci/packaging` builds it as a project of its own, from the packaged crates and from a git URL.

use std::env;

use deadpool_postgres::{Manager, Pool};
use oncebox_inbox::{Consumer, Inbox};
use oncebox_outbox::{Event, Outbox};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Product {
    id: i64,
    title: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let manager = Manager::new(env::var("DATABASE_URL")?.parse()?, tokio_postgres::NoTls);
    let pool = Pool::builder(manager).max_size(8).build()?;
    let table = "create table if not exists products (id bigint primary key, title text not null)";
    pool.get().await?.batch_execute(table).await?;

    let outbox = Outbox::new();
    Consumer::builder(Inbox::new(pool, "catalog"), env::var("KAFKA_BROKERS")?)
        .topic("product-created")
        .build(async move |tx, message| {
            let product: Product = message.json()?;
            let insert = tx
                .prepare_cached("insert into products values ($1, $2)")
                .await?;
            tx.execute(&insert, &[&product.id, &product.title]).await?;
            let listed = Event::json("product-listed", &product)?.key(product.id);
            outbox
                .stage(tx, listed.id(message.derive_id("listed")))
                .await?;
            Ok(())
        })?
        .run(tokio::signal::ctrl_c())
        .await?;
    Ok(())
}
