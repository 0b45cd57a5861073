//! The bank's service: one consumer debits each request, and another credits each debit.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use deadpool_postgres::{Manager, Pool};
use oncebox_inbox::{Consumer, Inbox};
use oncebox_outbox::{Event, Outbox};
use rdkafka::consumer::{Consumer as _, StreamConsumer};
use rdkafka::{ClientConfig, Message};
use tokio::signal::unix::{SignalKind, signal};
use tokio_postgres::{NoTls, Transaction};
use uuid::Uuid;

use crate::bank::{self, Leg, Movement, Transfer};

pub(crate) const DEBIT_CONSUMER: &str = "debit";

/// Short, so that a run spends its time meeting faults rather than waiting them out.
pub(crate) const SESSION_MS: &str = "6000";
const HANDLER_TIMEOUT: Duration = Duration::from_secs(3);

/// Each leg's consumer name and topic.
fn source(leg: Leg) -> (&'static str, &'static str) {
    match leg {
        Leg::Debit => (DEBIT_CONSUMER, bank::REQUESTS),
        Leg::Credit => ("credit", bank::DEBITED),
    }
}

fn parse(leg: Leg, payload: Option<&[u8]>) -> serde_json::Result<Transfer> {
    let payload = payload.unwrap_or_default();
    match leg {
        Leg::Debit => serde_json::from_slice(payload),
        Leg::Credit => serde_json::from_slice(payload).map(|debit: Movement| debit.transfer),
    }
}

/// Books a leg. Once its events are staged, it sometimes dawdles and sometimes fails.
async fn handle(
    transaction: &Transaction<'_>,
    leg: Leg,
    transfer: Transfer,
    event_id: impl Fn(&str) -> Uuid,
) -> Result<()> {
    let events = bank::book(transaction, leg, transfer).await?.into_iter();
    let events = events.enumerate().map(|(part, event)| {
        let staged = Event::new(event.topic, event.payload).key(event.key);
        staged.id(event_id(&part.to_string()))
    });
    Outbox::new().stage_all(transaction, events).await?;
    if fastrand::u8(..200) == 0 {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(50..500))).await;
    }
    ensure!(fastrand::u8(..100) > 0, "failing on purpose");
    Ok(())
}

fn pool() -> Result<Pool> {
    let manager = Manager::new(std::env::var("DATABASE_URL")?.parse()?, NoTls);
    Ok(Pool::builder(manager).max_size(6).build()?)
}

pub(crate) async fn with_inbox() -> Result<ExitCode> {
    let filter = std::env::var("RUST_LOG")
        .unwrap_or_else(|_| "info,librdkafka=warn,deadpool=off".to_owned());
    let logs = tracing_subscriber::fmt().with_env_filter(filter);
    logs.with_ansi(false).init();
    tokio::try_join!(consume(Leg::Debit), consume(Leg::Credit))?;
    Ok(ExitCode::SUCCESS)
}

async fn consume(leg: Leg) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let (name, topic) = source(leg);
    let builder = Consumer::builder(Inbox::new(pool()?, name), std::env::var("KAFKA_BROKERS")?);
    // One of each rebalance protocol. The newer takes its session timeout from the broker.
    let builder = match leg {
        Leg::Debit => builder.kafka_setting("session.timeout.ms", SESSION_MS),
        Leg::Credit => builder.kafka_setting("group.protocol", "consumer"),
    };
    let consumer = builder
        .topic(topic)
        .handler_timeout(HANDLER_TIMEOUT)
        .grace_period(Duration::from_secs(5))
        .build(async move |transaction, message| {
            if matches!(leg, Leg::Debit) {
                // This leg's connections then run oncebox's statements prepared, and the other's unnamed.
                transaction.prepare_cached("select").await?;
            }
            let transfer = parse(leg, message.payload()).map_err(oncebox_inbox::Failure::reject)?;
            Ok(handle(transaction, leg, transfer, |name| message.derive_id(name)).await?)
        })?;
    Ok(consumer.run(terminate.recv()).await?)
}

/// The control: as careful as a consumer can be without remembering ids.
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
        let transaction = client.transaction().await?;
        let limit = "set local idle_in_transaction_session_timeout = '5s'";
        transaction.batch_execute(limit).await?;
        handle(&transaction, leg, transfer, |_| Uuid::now_v7()).await?;
        Ok(transaction.commit().await?)
    };
    let outcome = tokio::time::timeout(HANDLER_TIMEOUT, attempt).await;
    // The connection may have been swallowed.
    outcome.inspect_err(|_| drop(pool.retain(|_, _| false)))?
}
