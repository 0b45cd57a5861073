//! Asks a broker for topics' ids, which a topic that is deleted and made anew does not keep.

use std::{
    collections::HashMap,
    ffi::{CStr, CString},
    ptr, slice,
    time::Duration,
};

use rdkafka::{
    ClientContext,
    bindings::{self as rd, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS},
    client::Client,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};
use uuid::Uuid;

/// A topic, as Kafka describes it.
#[derive(Clone, Copy, Debug)]
pub struct Topic {
    /// Nil if the brokers give topics no id.
    pub id: Uuid,
    pub partitions: i32,
}

pub type Described = HashMap<String, Result<Topic, RDKafkaErrorCode>>;

/// `names` must differ.
pub fn describe_topics(
    client: &Client<impl ClientContext>,
    broker: i32,
    names: &[String],
    timeout: Duration,
) -> KafkaResult<Described> {
    let names = names.iter().map(|name| CString::new(name.as_str()));
    let names = names.collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let timeout_ms = timeout.as_millis().try_into().unwrap_or(i32::MAX);
    let client = client.native_ptr();
    // SAFETY: The client and the names outlive this block. librdkafka copies its arguments,
    // and a request that is still under way holds its own reference to the queue. Each object
    // made here is destroyed once, after its last use.
    let described = unsafe {
        let topics =
            rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let queue = rd::rd_kafka_queue_new(client);
        let options = rd::rd_kafka_AdminOptions_new(client, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        rd::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, ptr::null_mut(), 0);
        // Any broker knows. Left to itself, librdkafka waits for a controller, and a mock cluster has none.
        rd::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
        rd::rd_kafka_DescribeTopics(client, topics, options, queue);
        rd::rd_kafka_AdminOptions_destroy(options);
        rd::rd_kafka_TopicCollection_destroy(topics);
        let event = rd::rd_kafka_queue_poll(queue, timeout_ms);
        let mut described = Err(RDKafkaErrorCode::OperationTimedOut);
        if !event.is_null() {
            described = read(event);
            rd::rd_kafka_event_destroy(event);
        }
        rd::rd_kafka_queue_destroy(queue);
        described
    };
    described.map_err(KafkaError::MetadataFetch)
}

/// # Safety
/// `event` must be the live answer to a `DescribeTopics` request.
unsafe fn read(event: *mut rd::rd_kafka_event_t) -> Result<Described, RDKafkaErrorCode> {
    // SAFETY: The event owns all that is read here. The list has `count` entries, each with the
    // name that was asked for and an id.
    unsafe {
        let code = rd::rd_kafka_event_error(event);
        if code != OK {
            return Err(code.into());
        }
        let (result, mut count) = (rd::rd_kafka_event_DescribeTopics_result(event), 0);
        let topics = rd::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        if count == 0 {
            return Err(RDKafkaErrorCode::UnknownTopic);
        }
        let mut described = Described::new();
        for &topic in slice::from_raw_parts(topics, count) {
            let name = CStr::from_ptr(rd::rd_kafka_TopicDescription_name(topic));
            let error = rd::rd_kafka_TopicDescription_error(topic);
            let found = if !error.is_null() && rd::rd_kafka_error_code(error) != OK {
                Err(rd::rd_kafka_error_code(error).into())
            } else {
                let (id, mut partitions) = (rd::rd_kafka_TopicDescription_topic_id(topic), 0);
                rd::rd_kafka_TopicDescription_partitions(topic, &raw mut partitions);
                Ok(Topic {
                    id: Uuid::from_u64_pair(
                        rd::rd_kafka_Uuid_most_significant_bits(id).cast_unsigned(),
                        rd::rd_kafka_Uuid_least_significant_bits(id).cast_unsigned(),
                    ),
                    partitions: partitions.try_into().unwrap_or(i32::MAX),
                })
            };
            described.insert(name.to_string_lossy().into_owned(), found);
        }
        Ok(described)
    }
}
