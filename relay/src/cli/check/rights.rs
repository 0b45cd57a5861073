//! Asks the cluster what we may do with a topic, without trying it. rdkafka does not wrap this request.

use std::{ffi::CString, ptr, slice, time::Duration};

use rdkafka::bindings::{self as c, rd_kafka_AclOperation_t as Operation};

use crate::publish::Producer;

pub(super) type Right = (Operation, &'static str);

pub(super) const READ: Right = (Operation::RD_KAFKA_ACL_OPERATION_READ, "Read");
pub(super) const WRITE: Right = (Operation::RD_KAFKA_ACL_OPERATION_WRITE, "Write");

/// The names of the `wanted` rights that we lack. `None` if the cluster does not say.
pub(super) fn lacking(
    producer: &Producer,
    topic: &str,
    wanted: &[Right],
    timeout: Duration,
) -> Option<Vec<&'static str>> {
    let allowed = allowed(
        producer,
        &CString::new(topic).ok()?,
        timeout.as_millis().try_into().ok()?,
    )?;
    Some(
        wanted
            .iter()
            .filter(|(operation, _)| !allowed.contains(operation))
            .map(|(_, name)| *name)
            .collect(),
    )
}

#[allow(unsafe_code)]
fn allowed(producer: &Producer, topic: &CString, timeout_ms: i32) -> Option<Vec<Operation>> {
    let client = producer.native();
    // SAFETY: `client` outlives this function. Each object made here is destroyed once, after its last
    // use; the request copies its arguments; and what the event owns is copied before the event goes.
    unsafe {
        let queue = c::rd_kafka_queue_new(client);
        let options = c::rd_kafka_AdminOptions_new(
            client,
            c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        let topics = c::rd_kafka_TopicCollection_of_topic_names([topic.as_ptr()].as_mut_ptr(), 1);
        c::rd_kafka_error_destroy(c::rd_kafka_AdminOptions_set_include_authorized_operations(
            options, 1,
        ));
        c::rd_kafka_DescribeTopics(client, topics, options, queue);
        c::rd_kafka_TopicCollection_destroy(topics);
        c::rd_kafka_AdminOptions_destroy(options);

        let event = c::rd_kafka_queue_poll(queue, timeout_ms);
        let (mut count, mut operations) = (0, ptr::null());
        if !event.is_null() {
            let result = c::rd_kafka_event_DescribeTopics_result(event);
            if !result.is_null()
                && c::rd_kafka_event_error(event)
                    == c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
            {
                let described = c::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
                if count > 0 {
                    operations = c::rd_kafka_TopicDescription_authorized_operations(
                        *described,
                        &raw mut count,
                    );
                }
            }
        }
        let allowed =
            (!operations.is_null()).then(|| slice::from_raw_parts(operations, count).to_vec());
        c::rd_kafka_event_destroy(event);
        c::rd_kafka_queue_destroy(queue);
        allowed
    }
}
