//! `oncebox relay`.

use anyhow::Result;
use bytesize::ByteSize;
use humantime::Duration;

use super::{
    connection::{DatabaseArgs, KafkaArgs},
    listen,
};
use crate::{
    Delivery, Error, RelayBuilder,
    config::{DEFAULT_BATCH_BYTES, DEFAULT_BATCH_EVENTS, DEFAULT_LEASE, DEFAULT_TIMEOUT},
};

const EXAMPLES: &str = "\
Examples:
  oncebox relay --database-url postgres://localhost/shop --brokers localhost:9092
  oncebox relay --kafka-config client.properties --name shop --listen 0.0.0.0:9464 --keep-published 72h";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The most events in a batch
    #[arg(long, env = "ONCEBOX_BATCH_EVENTS", default_value_t = DEFAULT_BATCH_EVENTS, value_name = "N")]
    batch_events: u32,
    /// The most bytes in a batch of several events
    #[arg(long, env = "ONCEBOX_BATCH_BYTES", default_value_t = ByteSize(DEFAULT_BATCH_BYTES), value_name = "SIZE")]
    batch_bytes: ByteSize,
    /// Keep published events this long, for `replay` and `audit`
    #[arg(long, env = "ONCEBOX_KEEP_PUBLISHED", value_name = "DURATION")]
    keep_published: Option<Duration>,
    /// Create a missing topic with the broker's defaults, instead of holding its events
    #[arg(long, env = "ONCEBOX_CREATE_TOPICS", value_parser = clap::builder::BoolishValueParser::new())]
    create_topics: bool,
    #[command(flatten)]
    listen: listen::Args,
    #[command(flatten)]
    publishing: PublishingArgs,
}

/// The flags that every command which acts as a relay has.
#[derive(clap::Args)]
pub(super) struct PublishingArgs {
    /// How long a silent leader keeps the standbys waiting
    #[arg(long, env = "ONCEBOX_LEASE", default_value_t = DEFAULT_LEASE.into(), value_name = "DURATION")]
    lease: Duration,
    /// What a consumer can see after a relay has crashed
    #[arg(
        long,
        env = "ONCEBOX_DELIVERY",
        value_enum,
        default_value_t,
        value_name = "MODE"
    )]
    delivery: Delivery,
    /// Use oncebox-NAME as the transactional id and marker topic [default: a random name, stored in the schema]
    #[arg(long, env = "ONCEBOX_NAME")]
    name: Option<String>,
    /// How long to wait for Postgres or Kafka before starting afresh
    #[arg(long, env = "ONCEBOX_TIMEOUT", default_value_t = DEFAULT_TIMEOUT.into(), value_name = "DURATION")]
    timeout: Duration,
    #[command(flatten)]
    pub(super) kafka: KafkaArgs,
}

impl PublishingArgs {
    pub(super) fn builder(&self, database: &DatabaseArgs) -> Result<RelayBuilder, Error> {
        let builder = database
            .relay(&self.kafka)?
            .lease(*self.lease)
            .delivery(self.delivery)
            .timeout(*self.timeout);
        Ok(self.name.iter().fold(builder, RelayBuilder::name))
    }
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let shutdown = crate::shutdown_signal();
    let mut builder = args
        .publishing
        .builder(database)?
        .batch_events(args.batch_events)
        .batch_bytes(args.batch_bytes.0)
        .create_topics(args.create_topics);
    if let Some(period) = args.keep_published {
        builder = builder.keep_published(*period);
    }
    let relay = builder.build()?;
    args.listen
        .serve_during(relay.health(), async { Ok(relay.run(shutdown).await?) })
        .await
}
