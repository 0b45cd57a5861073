//! The whole pipeline on real servers: Kafka → inbox → Postgres → outbox → relay → Kafka.
//!
//! It sends products, some of them twice, kills the service and the relay mid-stream, and counts
//! what came out. The part to copy is `service.rs`. With `--console`, it serves the web console instead.

mod cluster;
mod console;
mod service;
mod shop;
mod story;
mod tally;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use oncebox_relay::{Delivery, Relay};

/// Starts Postgres and Kafka, runs the pipeline through crashes, and counts the result.
#[derive(Parser)]
struct Options {
    /// How many different products to send
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(100..=20_000))]
    products: u32,
    /// Fail where no real Kafka can be started, instead of using librdkafka's embedded cluster
    #[arg(long)]
    real_kafka: bool,
    /// Run a small shop with a few things wrong in it, and serve the console until Ctrl-C
    #[arg(long, conflicts_with = "products")]
    console: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

/// The demo starts itself again as each of these, so that it has real processes to kill.
#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Service {
        #[command(flatten)]
        servers: Servers,
        input: String,
        output: String,
    },
    #[command(hide = true)]
    Relay {
        #[command(flatten)]
        servers: Servers,
        #[arg(value_enum)]
        delivery: Delivery,
    },
}

#[derive(clap::Args)]
struct Servers {
    #[arg(long, env = "DATABASE_URL")]
    database_url: String,
    #[arg(long, env = "KAFKA_BROKERS")]
    brokers: String,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if options.console {
        return console::serve().await.map(|()| ExitCode::SUCCESS);
    }
    let Some(role) = options.role else {
        let tally = story::tell(options.products, options.real_kafka).await?;
        println!("\n{tally}");
        return Ok(ExitCode::from(u8::from(!tally.is_right())));
    };

    tracing_subscriber::fmt().with_ansi(false).init();
    match role {
        Role::Service {
            servers,
            input,
            output,
        } => service::run(&servers.database_url, &servers.brokers, &input, output).await?,
        Role::Relay { servers, delivery } => {
            let relay = Relay::builder(&servers.database_url, &servers.brokers);
            let relay = relay.delivery(delivery).lease(story::LEASE).build()?;
            relay.run(std::future::pending::<()>()).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
