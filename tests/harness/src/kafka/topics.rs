//! Creating, changing and deleting topics.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigEntry, ConfigSource, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{BaseProducer, Producer};

use super::Kafka;
use super::client::{ATTEMPT, metadata};
use crate::{TIMEOUT, eventually, unique_name};

impl Kafka {
    /// Creates a topic and returns its unique name.
    pub async fn topic(&self, partitions: i32) -> Result<String> {
        self.topic_with(partitions, &[]).await
    }

    /// The same, with settings such as `("max.message.bytes", "2000")`.
    pub async fn topic_with(&self, partitions: i32, config: &[(&str, &str)]) -> Result<String> {
        let name = self.topic_name();
        self.create_topic(&name, partitions, config).await?;
        Ok(name)
    }

    /// A unique name for a topic that does not exist yet.
    pub fn topic_name(&self) -> String {
        unique_name("test").replace('_', "-")
    }

    /// Creates the topic of this name, and waits until every partition is served.
    pub async fn create_topic(
        &self,
        name: &str,
        partitions: i32,
        config: &[(&str, &str)],
    ) -> Result<()> {
        const BROKER_DEFAULT: TopicReplication<'_> = TopicReplication::Fixed(-1);
        let mut topic = NewTopic::new(name, partitions, BROKER_DEFAULT);
        topic.config = config.to_vec();
        let admin = self.admin()?;
        for result in admin.create_topics([&topic], &patient()).await? {
            result.map_err(|(name, code)| anyhow!("cannot create the topic {name}: {code}"))?;
        }
        eventually("the new topic is served", || async {
            let (config, name) = (self.client_config(), name.to_owned());
            tokio::task::spawn_blocking(move || {
                let producer: BaseProducer = config.create()?;
                let client = producer.client();
                for partition in 0..partitions {
                    client.fetch_watermarks(&name, partition, ATTEMPT)?;
                }
                Ok(true)
            })
            .await?
        })
        .await
    }

    /// Changes one setting of a topic, and waits until the cluster reports the new value.
    pub async fn alter_topic(&self, topic: &str, name: &str, value: &str) -> Result<()> {
        // The request replaces all of the topic's own settings, so it repeats the others.
        let current = self.describe(topic).await?;
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        for entry in &current {
            if let (ConfigSource::DynamicTopic, Some(value)) = (&entry.source, &entry.value) {
                change = change.set(&entry.name, value);
            }
        }
        let (admin, change) = (self.admin()?, change.set(name, value));
        for result in admin.alter_configs([&change], &patient()).await? {
            result.map_err(|(_, code)| anyhow!("cannot set {name} on {topic}: {code}"))?;
        }
        eventually("the topic has its new setting", || async {
            let config = self.topic_config(topic).await?;
            Ok(config.get(name).is_some_and(|current| current == value))
        })
        .await
    }

    /// Every setting of a topic, defaults included.
    pub async fn topic_config(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        let entries = self.describe(topic).await?.into_iter();
        Ok(entries.filter_map(|e| Some((e.name, e.value?))).collect())
    }

    /// Deletes a topic, and waits until it is gone.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        let admin = self.admin()?;
        for result in admin.delete_topics(&[topic], &patient()).await? {
            result.map_err(|(name, code)| anyhow!("cannot delete the topic {name}: {code}"))?;
        }
        let gone = || async { Ok(!self.topic_exists(topic).await?) };
        eventually("the topic is gone", gone).await
    }

    /// Whether the cluster has this topic.
    pub async fn topic_exists(&self, topic: &str) -> Result<bool> {
        let cluster = metadata(self.direct_brokers(), Some(topic)).await?;
        Ok(cluster.topics().iter().any(|t| !t.partitions().is_empty()))
    }

    /// The broker that leads each partition of a topic, or -1 where none does.
    pub async fn leaders(&self, topic: &str) -> Result<Vec<i32>> {
        let cluster = metadata(self.direct_brokers(), Some(topic)).await?;
        let partitions = cluster.topics().iter().flat_map(|topic| topic.partitions());
        let leaders: BTreeMap<_, _> = partitions.map(|p| (p.id(), p.leader())).collect();
        Ok(leaders.into_values().collect())
    }

    /// An admin client that bypasses any proxy.
    pub fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        Ok(self.client_config().create()?)
    }

    async fn describe(&self, topic: &str) -> Result<Vec<ConfigEntry>> {
        let (admin, resource) = (self.admin()?, ResourceSpecifier::Topic(topic));
        let mut results = admin.describe_configs([&resource], &patient()).await?;
        Ok(results.pop().context("Kafka described nothing")??.entries)
    }
}

fn patient() -> AdminOptions {
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    options.operation_timeout(Some(TIMEOUT))
}
