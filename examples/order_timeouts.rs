//! Cancels an order that is still unpaid after 15 minutes.
//!
//! Each message's payload is an order's number. `order-opened` sets the timer, `order-extended`
//! replaces it, and `order-paid` cancels it. The timer itself arrives on `order-timeout`.
//!
//! Set `DATABASE_URL` and `KAFKA_BROKERS`, run `oncebox migrate` and `oncebox relay --create-topics`,
//! then `cargo run --example order_timeouts`. `PAY_WITHIN_SECONDS` shortens the wait.

use std::{env, time::Duration};

use deadpool_postgres::{Manager, Pool, Transaction};
use oncebox_inbox::{Consumer, Failure, Inbox, Message};
use oncebox_outbox::{Event, Outbox};

const TABLE: &str = "create table if not exists checkouts (
    id bigint primary key, state text not null default 'open', timeout_id text)";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let seconds = env::var("PAY_WITHIN_SECONDS").map_or(Ok(15 * 60), |text| text.parse())?;
    let manager = Manager::new(env::var("DATABASE_URL")?.parse()?, tokio_postgres::NoTls);
    let pool = Pool::builder(manager).max_size(8).build()?;
    pool.get().await?.batch_execute(TABLE).await?;

    let (outbox, pay_within) = (Outbox::new(), Duration::from_secs(seconds));
    Consumer::builder(Inbox::new(pool, "checkout"), env::var("KAFKA_BROKERS")?)
        .topic("order-opened")
        .topic("order-extended")
        .topic("order-paid")
        .topic("order-timeout")
        .build(async move |tx, message| handle(tx, message, &outbox, pay_within).await)?
        .run(tokio::signal::ctrl_c())
        .await?;
    Ok(())
}

async fn handle(
    tx: &Transaction<'_>,
    message: &Message,
    outbox: &Outbox,
    pay_within: Duration,
) -> Result<(), Failure> {
    let order: i64 = message.json()?;
    // Topics have no order among them, so any message may be the first. This also locks the row.
    let lock =
        "insert into checkouts (id) values ($1) on conflict (id) do update set id = excluded.id
        returning state = 'open', timeout_id";
    let row = tx.query_one(lock, &[&order]).await?;
    let (is_open, timeout_id): (bool, Option<String>) = (row.get(0), row.get(1));
    let (name, close) = (
        format!("pay/{order}"),
        "update checkouts set state = $2 where id = $1",
    );

    match message.topic() {
        "order-paid" if is_open => {
            // This can lose against the timer, whose handler then finds the order paid.
            outbox.cancel(tx, &name).await?;
            tx.execute(close, &[&order, &"paid"]).await?;
        }
        "order-paid" => drop(
            outbox
                .stage(tx, Event::json("refund-due", &order)?.key(order))
                .await?,
        ),
        _ if !is_open => {}
        // A timer that had fired before it was replaced still arrives, under its old id.
        "order-timeout" if timeout_id != Some(message.id().to_string()) => {}
        "order-timeout" => {
            tx.execute(close, &[&order, &"cancelled"]).await?;
            outbox
                .stage(tx, Event::json("order-cancelled", &order)?.key(order))
                .await?;
        }
        _ => {
            let timeout = Event::json("order-timeout", &order)?.key(order);
            let id = outbox
                .schedule(tx, timeout.after(pay_within).name(name))
                .await?;
            let remember = "update checkouts set timeout_id = $2 where id = $1";
            tx.execute(remember, &[&order, &id.to_string()]).await?;
        }
    }
    Ok(())
}
