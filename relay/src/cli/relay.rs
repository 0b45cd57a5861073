//! `oncebox relay`.

use anyhow::Result;
use bytesize::ByteSize;
use humantime::Duration;
use oncebox_core::IfSome;

use super::{connection::DatabaseArgs, kafka_args::KafkaArgs, listen};
use crate::{
    Delivery, Error, RelayBuilder,
    config::{DEFAULT_BATCH_BYTES, DEFAULT_BATCH_EVENTS, DEFAULT_TIMEOUT},
    fleet::{DEFAULT_BACKLOGS, DEFAULT_CONNECTIONS, DEFAULT_PRODUCERS},
};

const EXAMPLES: &str = "\
Examples:
  oncebox relay --database-url postgres://localhost/shop --brokers localhost:9092
  oncebox relay --kafka-config client.properties --name shop --listen 0.0.0.0:9464 --keep-published 72h
  oncebox relay --outboxes outboxes.toml --brokers localhost:9092";

#[derive(Clone, clap::Args)]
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
    pub(super) listen: listen::Args,
    #[command(flatten)]
    pub(super) publishing: PublishingArgs,
    #[command(flatten)]
    pub(super) bounds: FleetBounds,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "With --outboxes, for each process")]
pub(super) struct FleetBounds {
    /// The most connections to each Postgres server
    #[arg(long, env = "ONCEBOX_CONNECTIONS_PER_SERVER", default_value_t = DEFAULT_CONNECTIONS, value_name = "N")]
    pub(super) connections_per_server: u32,
    /// The most outboxes that publish at once
    #[arg(long, env = "ONCEBOX_PRODUCERS", default_value_t = DEFAULT_PRODUCERS, value_name = "N")]
    pub(super) producers: u32,
    /// The most outboxes that use batches of full size at once
    #[arg(long, env = "ONCEBOX_BACKLOGS", default_value_t = DEFAULT_BACKLOGS, value_name = "N")]
    pub(super) backlogs: u32,
}

/// The flags that every command which acts as a relay has.
#[derive(Clone, clap::Args)]
pub(super) struct PublishingArgs {
    /// How long a silent leader keeps the standbys waiting [default: 6s, and 15s in a fleet]
    #[arg(long, env = "ONCEBOX_LEASE", value_name = "DURATION")]
    lease: Option<Duration>,
    /// What a consumer can see after a relay has crashed
    #[arg(
        long,
        env = "ONCEBOX_DELIVERY",
        value_enum,
        ignore_case = true,
        default_value_t,
        value_name = "MODE"
    )]
    delivery: Delivery,
    /// Use oncebox-NAME as the transactional id and marker topic [default: a random name, stored in the schema]
    #[arg(long, env = "ONCEBOX_NAME")]
    pub(super) name: Option<String>,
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
            .delivery(self.delivery)
            .timeout(*self.timeout)
            .if_some(self.lease.map(Into::into), RelayBuilder::lease)
            .if_some(self.name.as_ref(), RelayBuilder::name);
        Ok(database.entry.tune(builder))
    }
}

impl Args {
    pub(super) fn builder(&self, database: &DatabaseArgs) -> Result<RelayBuilder, Error> {
        let period = self.keep_published.map(Into::into);
        let builder = (self.publishing.builder(database)?)
            .batch_events(self.batch_events)
            .batch_bytes(self.batch_bytes.0)
            .create_topics(self.create_topics)
            .if_some(period, RelayBuilder::keep_published);
        Ok(database.entry.tune(builder))
    }
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let shutdown = crate::shutdown_signal();
    let relay = args.builder(database)?.build()?;
    args.listen
        .serve_during(relay.health(), async { Ok(relay.run(shutdown).await?) })
        .await
}
