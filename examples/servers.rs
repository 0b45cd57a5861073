//! Starts a Postgres and a Kafka for trying things out, and prints their addresses.
//!
//! ```sh
//! cargo run --example servers -- --topic product-created --topic product-listed
//! ```

use anyhow::Result;
use clap::Parser;
use oncebox_harness::{Kafka, Postgres};

const PARTITIONS: i32 = 4;

/// Starts Postgres and Kafka on free loopback ports. Ctrl-C stops them and deletes their data.
#[derive(Parser)]
struct Options {
    /// A topic to create. Repeat it for more
    #[arg(long = "topic", value_name = "NAME")]
    topics: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    eprintln!("Starting Postgres and Kafka. The first start downloads Kafka.");
    let (postgres, kafka) = tokio::try_join!(Postgres::shared(), Kafka::shared())?;
    let database = postgres.database().await?;
    for topic in &options.topics {
        kafka.create_topic(topic, PARTITIONS, &[]).await?;
    }

    eprintln!("Ready. Paste this into another terminal. Ctrl-C stops both and deletes their data.");
    println!(
        "export DATABASE_URL={} KAFKA_BROKERS={}",
        database.url(),
        kafka.brokers()
    );
    Ok(tokio::signal::ctrl_c().await?)
}
