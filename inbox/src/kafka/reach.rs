//! Looks whether the brokers and the topics can be reached, for the report. librdkafka tells of a
//! refused login or a missing topic only now and then, and never says that it is over.

use std::{
    thread,
    time::{Duration, Instant},
};

use oncebox_connect::kafka::ffi::Described;
use rdkafka::{consumer::Consumer, error::RDKafkaErrorCode as Code};

use super::member::{Client, Member};
use crate::runtime::Trouble;

const INTERVAL: Duration = Duration::from_secs(5);
const INTERVAL_IN_TROUBLE: Duration = Duration::from_secs(1);

/// What a look has found.
#[derive(PartialEq)]
enum Reach {
    Nothing,
    Brokers,
    Topics,
}

/// Waits until a broker has told the topics' ids. Returns false if the session stops first.
pub(super) fn await_brokers(client: &Client) -> bool {
    let member = client.context();
    while !member.session.stopping.is_cancelled() {
        if look(member) != Reach::Nothing {
            return true;
        }
        // Serves the member's errors, which never cease while a broker refuses connections.
        let until = Instant::now() + Duration::from_millis(200);
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            let _ = client.poll(left);
        }
    }
    false
}

pub(super) fn keep_looking(client: &Client) {
    let member = client.context();
    let mut rest = INTERVAL_IN_TROUBLE;
    loop {
        thread::park_timeout(rest);
        if member.session.closing.is_cancelled() {
            return;
        } else if member.session.stopping.is_cancelled() {
            continue;
        }
        rest = match look(member) {
            Reach::Nothing | Reach::Brokers => INTERVAL_IN_TROUBLE,
            Reach::Topics => INTERVAL,
        };
    }
}

fn look(member: &Member) -> Reach {
    let (context, topic_ids) = (&member.session.context, &member.topic_ids);
    let (topics, activity) = (&context.config.topics, &context.activity);
    let problem = match topic_ids.peek(topics) {
        Ok(described) => problem(topics, &described),
        Err(error) => {
            let problem = format!("cannot reach Kafka: {}", topic_ids.explain(&error));
            activity.note(Trouble::Kafka, problem);
            return Reach::Nothing;
        }
    };
    let Some(problem) = problem else {
        activity.clear(Trouble::Kafka);
        return Reach::Topics;
    };
    activity.note(Trouble::Kafka, problem);
    Reach::Brokers
}

fn problem(topics: &[String], described: &Described) -> Option<String> {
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
