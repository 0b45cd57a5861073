//! A small shop: an order, its payment, a timeout that cancels it, and a text message if the card is declined.
//!
//! ```sh
//! cargo run --example servers -- --topic orders --topic payments --topic declined-cards
//! cargo run --example shop   # in another terminal, after the line that the first prints
//! curl localhost:3000/orders -H 'X-Customer: ada' -H 'Idempotency-Key: 1' --json '{"cents": 500}'
//! ```
//!
//! The three services share one process and one database here. In a real shop each would have its own.
//! Each has its tests beside it, and `cargo test --workspace --example shop` runs them.

mod events;
mod notifications;
mod orders;
mod payments;
#[cfg(test)]
mod testing;

use std::{
    env,
    io::{Write, stdout},
};

use deadpool_postgres::{Manager, Pool};
use oncebox_inbox::{Inbox, Schema, Service, shutdown_signal};
use oncebox_relay::Relay;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let (database_url, brokers) = (env::var("DATABASE_URL")?, env::var("KAFKA_BROKERS")?);
    let pool = Pool::builder(Manager::new(database_url.parse()?, tokio_postgres::NoTls))
        .max_size(8)
        .build()?;
    {
        let mut client = pool.get().await?;
        oncebox_migrations::migrate(&mut client, &Schema::default()).await?;
        client
            .batch_execute(&[orders::TABLES, payments::TABLES].join(";"))
            .await?;
    }
    // These stand for a payment provider and an SMS provider.
    let bank = |cents, key| {
        writeln!(
            stdout(),
            "the bank moves {cents} cents, under the key {key}"
        )
    };
    let texter = |text, key| writeln!(stdout(), "a text says {text:?}, under the key {key}");

    let requests = Inbox::new(pool.clone(), "orders-api");
    let listener =
        TcpListener::bind(env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".into())).await?;
    Service::new()
        .with(orders::consumer(pool.clone(), &brokers)?)
        .with(payments::consumer(
            sqlx::PgPool::connect(&database_url).await?,
            &brokers,
            bank,
        )?)
        .with(notifications::consumer(pool, &brokers, texter)?)
        // Every instance may run a relay. One leads, and the others stand by.
        .with(Relay::builder(&database_url, &brokers).build()?)
        .with(requests.pruner())
        .with_task(|stop| axum::serve(listener, orders::api(requests)).with_graceful_shutdown(stop))
        .run(shutdown_signal())
        .await?;
    Ok(())
}
