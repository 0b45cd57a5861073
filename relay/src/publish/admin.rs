//! Creates topics and reads their settings.

use std::{ffi::CString, time::Duration};

use oncebox_connect::kafka::{self, Role};
use rdkafka::{
    ClientContext,
    admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication},
    error::{KafkaResult, RDKafkaErrorCode as Code},
};

use crate::{builder::Config, fault::Fault};

/// The broker's default, as a count of partitions or replicas.
pub(super) const BROKER_DEFAULT: i32 = -1;

/// Its methods block.
pub(crate) struct Admin {
    client: AdminClient<kafka::Context>,
    timeout: Duration,
    /// Only ask whether a change would succeed.
    pub(super) rehearse: bool,
}

impl Admin {
    pub(crate) fn connect(config: &Config) -> Result<Self, Fault> {
        let mut client = config
            .kafka
            .config(Role::Producer, &[("client.id", "oncebox")]);
        client.set("allow.auto.create.topics", "false");
        let client = client
            .create_with_context(config.kafka.context())
            .map_err(kafka::creation_error)?;
        let admin = Self {
            client,
            timeout: config.timeout,
            rehearse: false,
        };
        admin.hand_over_token();
        Ok(admin)
    }

    /// Creates topics in one request, and returns those that still do not exist, and why.
    pub(super) fn create(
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
    pub(crate) fn setting(&self, topic: &str, name: &str) -> KafkaResult<Option<String>> {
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

    /// rdkafka's admin client never serves the token callback, so give it the one token that it needs.
    fn hand_over_token(&self) {
        let client = self.client.inner();
        let Ok(token) = client.context().generate_oauth_token(None) else {
            return;
        };
        let (Ok(value), Ok(principal)) = (
            CString::new(token.token),
            CString::new(token.principal_name),
        ) else {
            return;
        };
        let mut error = [0; 256];
        // SAFETY: every pointer outlives the call, which copies what it keeps. A refused token shows
        // as a failure of the next request.
        #[allow(unsafe_code)]
        unsafe {
            rdkafka::bindings::rd_kafka_oauthbearer_set_token(
                client.native_ptr(),
                value.as_ptr(),
                token.lifetime_ms,
                principal.as_ptr(),
                std::ptr::null_mut(),
                0,
                error.as_mut_ptr(),
                error.len(),
            );
        }
    }
}
