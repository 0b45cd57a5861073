//! The control: as careful as a consumer can be without remembering ids.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use deadpool_postgres::Pool;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::{ClientConfig, Message};
use tokio_postgres::IsolationLevel::ReadCommitted;

use super::common::{HANDLER_TIMEOUT, SESSION_MS, pool, source};
use super::work::{Work, parse};
use crate::bank::{self, Booking, Leg, Transfer};

pub(crate) async fn without_inbox() -> Result<ExitCode> {
    tokio::try_join!(consume_plainly(Leg::Debit), consume_plainly(Leg::Credit))?;
    Ok(ExitCode::SUCCESS)
}

async fn consume_plainly(leg: Leg) -> Result<()> {
    let (name, topic) = source(leg);
    let consumer: StreamConsumer = ClientConfig::new()
        .set("bootstrap.servers", std::env::var("KAFKA_BROKERS")?)
        .set("group.id", name)
        .set("session.timeout.ms", SESSION_MS)
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.offset.store", "false")
        .set("auto.commit.interval.ms", "500")
        .create()?;
    consumer.subscribe(&[topic])?;
    let pool = pool()?;
    loop {
        let Ok(message) = consumer.recv().await else {
            continue;
        };
        let key = message.key().unwrap_or_default();
        if !key.starts_with(bank::POISON.as_bytes()) {
            let transfer = parse(leg, message.payload())?;
            while book_plainly(&pool, leg, transfer).await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        // It fails if the partition has gone to another member, which then reads this again.
        let _ = consumer.store_offset_from_message(&message);
    }
}

async fn book_plainly(pool: &Pool, leg: Leg, transfer: Transfer) -> Result<()> {
    let attempt = async {
        let mut client = pool.get().await?;
        let builder = client.build_transaction();
        let transaction = builder.isolation_level(ReadCommitted).start().await?;
        let limit = "set local idle_in_transaction_session_timeout = '5s'";
        transaction.batch_execute(limit).await?;
        let mut work = Work::default();
        work.add(Booking::new(leg, transfer), None);
        work.run(&transaction).await?;
        Ok(transaction.commit().await?)
    };
    let outcome = tokio::time::timeout(HANDLER_TIMEOUT, attempt).await;
    // The connection may have been swallowed.
    outcome.inspect_err(|_| drop(pool.retain(|_, _| false)))?
}
