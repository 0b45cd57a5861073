//! Tells a user about each kind of alert from the topic `alerts` at most once in 30 minutes.
//!
//! Set `DATABASE_URL` and `KAFKA_BROKERS`, run `oncebox migrate`, then
//! `cargo run --example notifications`.

use std::{env, io::Write, time::Duration};

use deadpool_postgres::{Manager, Pool};
use oncebox_inbox::{Consumer, Failure, IdSource, Inbox};
use serde::Deserialize;
use uuid::Uuid;

/// Records are keyed by user, so that each user's alerts are seen in order.
#[derive(Deserialize)]
struct Alert {
    user: String,
    kind: String,
}

/// Stands for an SMS provider. After a crash it can be called again, with the same key.
fn send(alert: &Alert, idempotency_key: Uuid) -> std::io::Result<()> {
    writeln!(
        std::io::stdout(),
        "sent {:?} to {:?} with key {idempotency_key}",
        alert.kind,
        alert.user
    )
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let manager = Manager::new(env::var("DATABASE_URL")?.parse()?, tokio_postgres::NoTls);
    let inbox = Inbox::new(Pool::builder(manager).max_size(8).build()?, "notifications");

    Consumer::builder(inbox, env::var("KAFKA_BROKERS")?)
        .topic("alerts")
        .id(IdSource::custom(|message| {
            let alert: Alert = message.json().ok()?;
            Some(format!("{:?} {}", alert.user, alert.kind))
        }))
        .window(Duration::from_secs(30 * 60))
        .build(async |_tx, message| {
            send(&message.json()?, message.idempotency_key()).map_err(Failure::unavailable)
        })?
        .run(tokio::signal::ctrl_c())
        .await?;
    Ok(())
}
