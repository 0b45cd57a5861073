//! Asks Kafka for a topic's id, which a topic that is deleted and made anew does not keep.

use std::{ffi::CString, ptr, time::Duration};

use rdkafka::{
    bindings::{self as rd, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS},
    consumer::Consumer,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};
use uuid::Uuid;

use super::Client;

/// Nil if the brokers give topics no id. rdkafka has no safe call for this.
#[expect(unsafe_code)]
pub(super) fn look_up(client: &Client, topic: &str, timeout: Duration) -> KafkaResult<Uuid> {
    let name = CString::new(topic)?;
    let timeout_ms = timeout.as_millis().try_into().unwrap_or(i32::MAX);
    // Any broker knows. Left to itself, librdkafka waits for a controller, and a mock cluster has none.
    let metadata = client.fetch_metadata(Some(topic), timeout)?;
    let brokers = metadata.brokers().iter().map(|broker| broker.id());
    let broker = brokers.max_by_key(|id| *id == metadata.orig_broker_id());
    let broker = broker.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::AllBrokersDown))?;
    let client = client.client().native_ptr();
    // SAFETY: The client outlives this function. librdkafka copies its arguments,
    // and a request that is still under way holds its own reference to the queue. Each object
    // made here is destroyed once, after its last use.
    let id = unsafe {
        let mut names = [name.as_ptr()];
        let topics = rd::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), 1);
        let queue = rd::rd_kafka_queue_new(client);
        let options = rd::rd_kafka_AdminOptions_new(client, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        rd::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, ptr::null_mut(), 0);
        rd::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
        rd::rd_kafka_DescribeTopics(client, topics, options, queue);
        rd::rd_kafka_AdminOptions_destroy(options);
        rd::rd_kafka_TopicCollection_destroy(topics);
        let event = rd::rd_kafka_queue_poll(queue, timeout_ms);
        let mut id = Err(RDKafkaErrorCode::OperationTimedOut);
        if !event.is_null() {
            id = read(event);
            rd::rd_kafka_event_destroy(event);
        }
        rd::rd_kafka_queue_destroy(queue);
        id
    };
    id.map_err(KafkaError::MetadataFetch)
}

/// # Safety
/// `event` must be the live answer to a `DescribeTopics` request.
#[expect(unsafe_code)]
unsafe fn read(event: *mut rd::rd_kafka_event_t) -> Result<Uuid, RDKafkaErrorCode> {
    // SAFETY: The event owns all that is read here. The list has `count` entries, each with an id.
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
        let error = rd::rd_kafka_TopicDescription_error(*topics);
        if !error.is_null() && rd::rd_kafka_error_code(error) != OK {
            return Err(rd::rd_kafka_error_code(error).into());
        }
        let id = rd::rd_kafka_TopicDescription_topic_id(*topics);
        Ok(Uuid::from_u64_pair(
            rd::rd_kafka_Uuid_most_significant_bits(id).cast_unsigned(),
            rd::rd_kafka_Uuid_least_significant_bits(id).cast_unsigned(),
        ))
    }
}
