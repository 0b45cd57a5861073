//! A consumer for the tests that kill, freeze or signal one.

mod script;

use std::time::Duration;

use clap::Parser;
use deadpool_postgres::{Manager, Pool};
use oncebox_inbox::{Consumer, Inbox};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
struct Arguments {
    database_url: String,
    brokers: String,
    name: String,
    topic: String,
    #[arg(long)]
    batch: Option<usize>,
    #[arg(long, num_args = 2, value_names = ["MESSAGES", "BYTES"])]
    buffer: Vec<usize>,
    /// Runs the handler on a connection of its own, as an effect that must not repeat.
    #[arg(long)]
    at_most_once: bool,
    #[arg(long, default_value = "7d", value_parser = humantime::parse_duration)]
    retention: Duration,
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    handler_timeout: Duration,
    #[arg(long, default_value = "20s", value_parser = humantime::parse_duration)]
    grace_period: Duration,
    #[arg(short = 'X', num_args = 2, value_names = ["NAME", "VALUE"])]
    kafka: Vec<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    let arguments = Arguments::parse();
    let mut terminate = signal(SignalKind::terminate())?;
    let manager = Manager::new(arguments.database_url.parse()?, tokio_postgres::NoTls);
    let pool = Pool::builder(manager).max_size(5).build()?;
    let inbox = Inbox::new(pool.clone(), &arguments.name).retention(arguments.retention);
    let mut builder = Consumer::builder(inbox, arguments.brokers)
        .topic(arguments.topic)
        .handler_timeout(arguments.handler_timeout)
        .grace_period(arguments.grace_period);
    if let [messages, bytes] = arguments.buffer[..] {
        builder = builder.buffer(messages, bytes);
    }
    for pair in arguments.kafka.chunks(2) {
        builder = builder.kafka_setting(&pair[0], &pair[1]);
    }
    let consumer = match arguments.batch {
        Some(size) => builder.build_batch(size, script::handle_all)?,
        None if arguments.at_most_once => builder.build_at_most_once(async move |message| {
            let mut client = pool.get().await?;
            let tx = client.transaction().await?;
            script::handle(&tx, message).await?;
            Ok(tx.commit().await?)
        })?,
        None => builder.build(script::handle)?,
    };
    Ok(consumer.run(terminate.recv()).await?)
}
