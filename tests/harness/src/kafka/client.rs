//! The harness's own clients.

use std::time::Duration;

use anyhow::Result;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::metadata::Metadata;
use rdkafka::producer::{BaseProducer, Producer};

/// The limit for one request that is made again if it fails.
pub(super) const ATTEMPT: Duration = Duration::from_secs(5);

pub(super) fn client_config(brokers: &str) -> ClientConfig {
    // Otherwise `exit` frees OpenSSL under the threads of clients that are still closing.
    openssl::init();
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        .set("client.id", "harness")
        .set("reconnect.backoff.max.ms", "500")
        .set_log_level(RDKafkaLogLevel::Emerg);
    config
}

pub(super) async fn metadata(brokers: &str, topic: Option<&str>) -> Result<Metadata> {
    metadata_within(ATTEMPT, brokers, topic).await
}

pub(super) async fn metadata_within(
    limit: Duration,
    brokers: &str,
    topic: Option<&str>,
) -> Result<Metadata> {
    let mut config = client_config(brokers);
    config.set("allow.auto.create.topics", "false");
    let topic = topic.map(str::to_owned);
    tokio::task::spawn_blocking(move || {
        let producer: BaseProducer = config.create()?;
        Ok(producer.client().fetch_metadata(topic.as_deref(), limit)?)
    })
    .await?
}
