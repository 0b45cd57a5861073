//! A webhook receiver with the relay embedded: one process takes each order once and publishes it
//! on the topic `order-placed`.
//!
//! Set `DATABASE_URL` and `KAFKA_BROKERS`, then `cargo run --example orders` and:
//!
//! ```sh
//! curl localhost:3000/orders --json '{"id": 1, "item": "teapot"}'
//! ```

use std::env;

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use deadpool_postgres::{Manager, Pool};
use oncebox_inbox::{Inbox, Outcome, Schema};
use oncebox_outbox::{Event, Outbox};
use oncebox_relay::Relay;
use serde::{Deserialize, Serialize};
use tokio::{net::TcpListener, signal::ctrl_c};

#[derive(Deserialize, Serialize)]
struct Order {
    id: i64,
    item: String,
}

async fn place(
    State((inbox, outbox)): State<(Inbox, Outbox)>,
    Json(order): Json<Order>,
) -> StatusCode {
    let outcome = inbox
        .process(order.id, async |tx| {
            tx.execute(
                "insert into orders values ($1, $2)",
                &[&order.id, &order.item],
            )
            .await?;
            outbox
                .stage(tx, Event::json("order-placed", &order)?.key(order.id))
                .await?;
            Ok(())
        })
        .await;
    match outcome {
        Ok(Outcome::Processed(())) => StatusCode::CREATED,
        Ok(Outcome::Duplicate) => StatusCode::OK,
        Err(error) => {
            tracing::error!(%error, "an order failed");
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let database_url = env::var("DATABASE_URL")?;
    let pool = Pool::builder(Manager::new(database_url.parse()?, tokio_postgres::NoTls)).build()?;
    {
        let mut client = pool.get().await?;
        oncebox_migrations::migrate(&mut client, &Schema::default()).await?;
        client
            .batch_execute(
                "create table if not exists orders (id bigint primary key, item text not null)",
            )
            .await?;
    }

    // Every instance of the service may run a relay. One leads, and the others stand by.
    let relay = Relay::builder(database_url, env::var("KAFKA_BROKERS")?).build()?;
    let routes = Router::new()
        .route("/orders", post(place))
        .with_state((Inbox::new(pool, "orders"), Outbox::new()));
    let listener =
        TcpListener::bind(env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".into())).await?;
    let server =
        axum::serve(listener, routes).with_graceful_shutdown(async { drop(ctrl_c().await) });
    tokio::try_join!(async { anyhow::Ok(server.await?) }, async {
        Ok(relay.run(ctrl_c()).await?)
    })?;
    Ok(())
}
