//! Asks a broker about topics: for their ids, and for what we may do with them.

use std::{collections::HashMap, ffi::CString, ptr, time::Duration};

use rdkafka::{
    ClientContext,
    bindings::{self as rd, rd_kafka_AclOperation_t as Operation, rd_kafka_admin_op_t as Op},
    client::Client,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};
use uuid::Uuid;

use super::questions::{ask, entries, text};

/// A topic, as Kafka describes it.
#[derive(Clone, Copy, Debug)]
pub struct Topic {
    /// A topic that is deleted and made anew gets another. Nil if the brokers give topics no id.
    pub id: Uuid,
    pub partitions: i32,
}

pub type Described = HashMap<String, Result<Topic, Code>>;

/// What an ACL allows on a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Read,
    Write,
}

/// `names` must differ.
pub fn describe_topics(
    client: &Client<impl ClientContext>,
    broker: i32,
    names: &[String],
    timeout: Duration,
) -> KafkaResult<Described> {
    // SAFETY: `describe` lends live options, and live descriptions that have a name and an id.
    let described = unsafe {
        // Any broker knows. Left to itself, librdkafka waits for a controller, and a mock cluster has none.
        let prepare =
            |options| _ = rd::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
        describe(client, names, timeout, prepare, |topic| {
            let name = text(rd::rd_kafka_TopicDescription_name(topic));
            let error = rd::rd_kafka_TopicDescription_error(topic);
            if !error.is_null() && rd::rd_kafka_error_code(error) != OK {
                return (name, Err(rd::rd_kafka_error_code(error).into()));
            }
            let (id, mut partitions) = (rd::rd_kafka_TopicDescription_topic_id(topic), 0);
            rd::rd_kafka_TopicDescription_partitions(topic, &raw mut partitions);
            let id = Uuid::from_u64_pair(
                rd::rd_kafka_Uuid_most_significant_bits(id).cast_unsigned(),
                rd::rd_kafka_Uuid_least_significant_bits(id).cast_unsigned(),
            );
            let partitions = partitions.try_into().unwrap_or(i32::MAX);
            (name, Ok(Topic { id, partitions }))
        })
    };
    Ok(described?.into_iter().collect())
}

/// The names of the `wanted` rights that we lack. `None` if the cluster does not say.
pub(in crate::kafka) fn lacking_rights(
    client: &Client<impl ClientContext>,
    topic: &str,
    wanted: &[Right],
    timeout: Duration,
) -> Option<Vec<&'static str>> {
    // SAFETY: `describe` lends live options and descriptions. A list that is not null has `count` entries.
    let allowed = unsafe {
        let prepare = |options| {
            let error = rd::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            rd::rd_kafka_error_destroy(error);
        };
        describe(client, &[topic.to_owned()], timeout, prepare, |topic| {
            let mut count = 0;
            let list = rd::rd_kafka_TopicDescription_authorized_operations(topic, &raw mut count);
            (!list.is_null()).then(|| entries(list, count).to_vec())
        })
    };
    let allowed = allowed.ok()?.pop()??;
    let wanted = wanted.iter().map(|right| match right {
        Right::Read => (Operation::RD_KAFKA_ACL_OPERATION_READ, "Read"),
        Right::Write => (Operation::RD_KAFKA_ACL_OPERATION_WRITE, "Write"),
    });
    let lacking = wanted.filter(|(operation, _)| !allowed.contains(operation));
    Some(lacking.map(|(_, name)| name).collect())
}

/// Lends `prepare` the request's options, and `read` each topic's description.
fn describe<T>(
    client: &Client<impl ClientContext>,
    names: &[String],
    timeout: Duration,
    prepare: impl FnOnce(*mut rd::rd_kafka_AdminOptions_t),
    read: impl Fn(*const rd::rd_kafka_TopicDescription_t) -> T,
) -> KafkaResult<Vec<T>> {
    let names = names.iter().map(|name| CString::new(name.as_str()));
    let names = names.collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: The names outlive this block, and the request copies the collection before that is
    // destroyed. The answer owns `count` descriptions.
    let described = unsafe {
        let send = |client, options, queue| {
            prepare(options);
            let (first, count) = (pointers.as_mut_ptr(), pointers.len());
            let topics = rd::rd_kafka_TopicCollection_of_topic_names(first, count);
            rd::rd_kafka_DescribeTopics(client, topics, options, queue);
            rd::rd_kafka_TopicCollection_destroy(topics);
        };
        let operation = Op::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        ask(client, operation, timeout, send, |event| {
            let (result, mut count) = (rd::rd_kafka_event_DescribeTopics_result(event), 0);
            let topics = rd::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
            let topics = entries(topics, count).iter();
            topics.map(|&topic| read(topic)).collect::<Vec<_>>()
        })
    };
    match described.map_err(KafkaError::MetadataFetch)? {
        topics if topics.is_empty() => Err(KafkaError::MetadataFetch(Code::UnknownTopic)),
        topics => Ok(topics),
    }
}
