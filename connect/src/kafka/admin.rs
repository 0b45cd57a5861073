//! Creates topics and reads their settings.

use std::time::Duration;

use rdkafka::{
    admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication},
    error::{KafkaResult, RDKafkaErrorCode as Code},
};

use super::{
    context::Context,
    ffi::LoggedIn,
    settings::{Role, Settings, creation_error},
};
use crate::error::Error;

/// The broker's default, as a count of partitions or replicas.
pub const BROKER_DEFAULT: i32 = -1;

/// Its methods block.
pub struct Admin {
    client: LoggedIn<AdminClient<Context>>,
    timeout: Duration,
    /// Only ask whether a change would succeed.
    pub(super) rehearse: bool,
}

impl Admin {
    pub(super) fn connect(settings: &Settings, timeout: Duration) -> Result<Self, Error> {
        let client = settings.config(Role::Producer, &[]);
        Ok(Self {
            client: settings
                .context()
                .into_client(&client)
                .map_err(creation_error)?,
            timeout,
            rehearse: false,
        })
    }

    /// Creates topics in one request, and returns those that still do not exist, and why.
    pub fn create(
        &self,
        topics: &[&str],
        partitions: i32,
        replicas: i32,
        settings: &[(&str, &str)],
    ) -> Vec<(String, Code)> {
        let describe = |topic| NewTopic {
            config: settings.to_vec(),
            ..NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas))
        };
        let new: Vec<_> = topics.iter().copied().map(describe).collect();
        match futures_executor::block_on(self.client.create_topics(&new, &self.options())) {
            Ok(results) => (results.into_iter().filter_map(Result::err))
                .filter(|(_, code)| *code != Code::TopicAlreadyExists)
                .collect(),
            Err(error) => {
                let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
                topics.iter().map(|&topic| (topic.into(), code)).collect()
            }
        }
    }

    /// `None` if we may not read the topic's settings.
    pub fn setting(&self, topic: &str, name: &str) -> KafkaResult<Option<String>> {
        let topics = [ResourceSpecifier::Topic(topic)];
        let request = self.client.describe_configs(&topics, &self.options());
        let resource = futures_executor::block_on(request)?
            .pop()
            .and_then(Result::ok);
        Ok(resource.and_then(|resource| resource.get(name)?.value.clone()))
    }

    fn options(&self) -> AdminOptions {
        AdminOptions::new()
            .request_timeout(Some(self.timeout))
            .validate_only(self.rehearse)
    }
}
