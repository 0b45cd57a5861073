//! What each of a broker's errors is about, and what an operator can do about it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use oncebox_connect::kafka::advice::FORBIDDEN;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::delivery_reports::UNCONFIRMED;
use crate::store::Event;

/// A list of all topics leaves out those that the user may not describe.
pub(super) const UNLISTED: &str = "the topic does not exist, or the relay's Kafka user may not see it: create it, \
                                   allow Write on it, or discard its events if the name is wrong";
pub(super) const NOT_YET_CREATED: &str =
    "the topic does not exist yet: the relay is creating many, and this one waits its turn";

const INTERNAL_TOPICS: [&str; 3] = [
    "__consumer_offsets",
    "__share_group_state",
    "__transaction_state",
];

/// What a failure to send a record is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// The record, or another in its record batch.
    Event,
    Topic,
    /// The producer, the network or the cluster. It says nothing about the record.
    Outage,
}

pub(super) fn scope(code: Code) -> Scope {
    match code {
        Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidRecord
        | Code::InvalidTimestamp
        | Code::PolicyViolation => Scope::Event,
        Code::BrokerNotAvailable
        | Code::ClusterAuthorizationFailed
        | Code::ConcurrentTransactions
        | Code::CoordinatorLoadInProgress
        | Code::CoordinatorNotAvailable
        | Code::DuplicateSequenceNumber
        | Code::FencedLeaderEpoch
        | Code::InvalidProducerEpoch
        | Code::InvalidProducerIdMapping
        | Code::InvalidTransactionalState
        | Code::KafkaStorageError
        | Code::LeaderNotAvailable
        | Code::NetworkException
        | Code::NotCoordinator
        | Code::NotEnoughReplicas
        | Code::NotEnoughReplicasAfterAppend
        | Code::NotLeaderForPartition
        | Code::OutOfOrderSequenceNumber
        | Code::ProducerFenced
        | Code::ReplicaNotAvailable
        | Code::RequestTimedOut
        | Code::TransactionAbortable
        | Code::TransactionalIdAuthorizationFailed
        | Code::UnknownLeaderEpoch
        | Code::UnknownProducerId
        | Code::UnknownTopicOrPartition => Scope::Outage,
        // librdkafka's own errors.
        _ if (code as i32) < Code::Unknown as i32 => Scope::Outage,
        // A held topic is tried again unaided, so this is safe for errors that we do not know.
        _ => Scope::Topic,
    }
}

/// For an event that was refused on its own account. `None` if the broker did not say for what.
pub(super) fn for_event(event: &Event<'_>, code: Option<Code>) -> String {
    const NO_KEY: &str = "it has no key, which a compacted topic requires";
    match code {
        Some(Code::MessageSizeTooLarge) => too_large(event),
        Some(Code::MessageBatchTooLarge) => format!(
            "the event is larger than a segment of the topic's log at {} bytes: raise the topic's \
             segment.bytes, then retry",
            event.size()
        ),
        Some(Code::InvalidTimestamp) => bad_timestamp(event),
        Some(Code::InvalidRecord) if event.key.is_none() => {
            format!("the broker finds the event invalid: {NO_KEY}")
        }
        Some(code) => format!(
            "the broker finds the event invalid ({code}): check the topic's validation rules"
        ),
        None => {
            let no_key = event.key.map_or(format!("{NO_KEY}; or "), |_| "".into());
            let timestamp = bad_timestamp(event);
            format!(
                "the broker finds the event invalid. Unless the topic has rules of its own, {no_key}{timestamp}"
            )
        }
    }
}

pub(super) fn too_large(event: &Event<'_>) -> String {
    format!(
        "the event is too large at {} bytes: raise the topic's max.message.bytes, and the relay's \
         message.max.bytes if you set it, then retry",
        event.size()
    )
}

fn bad_timestamp(event: &Event<'_>) -> String {
    let timestamp = UNIX_EPOCH + Duration::from_millis(event.timestamp as u64);
    let (distance, side, limit) = match SystemTime::now().duration_since(timestamp) {
        Ok(age) => (age, "in the past", "before"),
        Err(ahead) => (ahead.duration(), "in the future", "after"),
    };
    format!(
        "the event's timestamp is {} s {side}, which is too far from the broker's clock: raise the \
         topic's message.timestamp.{limit}.max.ms, then retry",
        distance.as_secs()
    )
}

/// For a topic that refuses whatever is sent to it.
pub(super) fn for_topic(topic: &str, code: Code) -> String {
    let fix = match code {
        // A transaction calls these forbidden, and no ACL would help.
        _ if INTERNAL_TOPICS.contains(&topic) => "it is one of Kafka's own, so discard its events",
        Code::TopicAuthorizationFailed => return FORBIDDEN.into(),
        Code::InvalidTopic => "clients may not write to it, so discard its events",
        Code::UnsupportedCompressionType => "give the relay another compression.type",
        Code::UnsupportedForMessageFormat => "raise its message.format.version to 0.11 or later",
        Code::InvalidRequiredAcks => "it must allow acks=all",
        _ => "the broker's log says why",
    };
    format!("the topic refuses the relay's records ({code}): {fix}")
}

/// For a topic that `--create-topics` could not create.
pub(super) fn for_creation(code: Code) -> String {
    let fix = match code {
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            "allow the relay's Kafka user Create on it, or create it"
        }
        Code::InvalidReplicationFactor => {
            "the cluster has fewer brokers than its default.replication.factor, so create it with fewer replicas"
        }
        Code::InvalidTopic => "Kafka does not allow the name, so discard its events",
        Code::PolicyViolation | Code::InvalidPartitions | Code::InvalidConfig => {
            "the cluster does not allow a topic with its own defaults, so create it with other settings"
        }
        _ => "the relay will try again",
    };
    format!("the topic does not exist, and creating it failed ({code}): {fix}")
}

/// For a failure that is nobody's fault.
pub(super) fn for_outage(code: Code, timeout: Duration) -> String {
    match code {
        UNCONFIRMED => {
            "a broker answered for later records only, so the batch will be sent again".into()
        }
        Code::MessageTimedOut => format!("no answer within {timeout:?}"),
        Code::ClusterAuthorizationFailed => {
            format!("{code}: allow the relay's Kafka user IdempotentWrite on the cluster")
        }
        code => code.to_string(),
    }
}
