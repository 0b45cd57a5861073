//! Looks whether the brokers and the topics can be reached, for the report. librdkafka tells of a
//! refused login or a missing topic only now and then, and never says that it is over.

use std::{thread, time::Duration};

use rdkafka::{consumer::Consumer, error::RDKafkaErrorCode as Code};

use super::member::{Client, Member};
use crate::runtime::Trouble;

const INTERVAL: Duration = Duration::from_secs(5);
const INTERVAL_IN_TROUBLE: Duration = Duration::from_secs(1);

pub(super) fn keep_looking(client: &Client) {
    let member = client.context();
    let (session, activity) = (&member.session, &member.session.context.activity);
    let mut rest = INTERVAL_IN_TROUBLE;
    loop {
        thread::park_timeout(rest);
        if session.closing.is_cancelled() {
            return;
        } else if session.stopping.is_cancelled() {
            continue;
        }
        rest = match problem(member) {
            Some(problem) => {
                activity.note(Trouble::Kafka, problem);
                INTERVAL_IN_TROUBLE
            }
            None => {
                activity.clear(Trouble::Kafka);
                INTERVAL
            }
        };
    }
}

fn problem(member: &Member) -> Option<String> {
    let (topics, topic_ids) = (&member.session.context.config.topics, &member.topic_ids);
    let described = match topic_ids.peek(topics) {
        Ok(described) => described,
        Err(error) => return Some(format!("cannot reach Kafka: {}", topic_ids.explain(&error))),
    };
    topics.iter().find_map(|topic| {
        Some(match described.get(topic)?.err()? {
            Code::UnknownTopicOrPartition | Code::UnknownTopic => {
                format!("the topic {topic} does not exist: create it, or correct its name")
            }
            Code::TopicAuthorizationFailed => {
                format!("the topic {topic} is forbidden: allow this Kafka user Read on it")
            }
            code => format!("cannot look up the topic {topic}: {code}"),
        })
    })
}
