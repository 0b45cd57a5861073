//! Asks the cluster what we may do with a topic, without trying it. rdkafka does not wrap this request.

use std::{ffi::CString, ptr, slice, time::Duration};

use rdkafka::{
    ClientContext,
    bindings::{self as rd, rd_kafka_AclOperation_t as Operation},
    client::Client,
};

/// What an ACL allows on a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Read,
    Write,
}

/// The names of the `wanted` rights that we lack. `None` if the cluster does not say.
pub(in crate::kafka) fn lacking_rights(
    client: &Client<impl ClientContext>,
    topic: &str,
    wanted: &[Right],
    timeout: Duration,
) -> Option<Vec<&'static str>> {
    let timeout_ms = timeout.as_millis().try_into().ok()?;
    let allowed = allowed(client, &CString::new(topic).ok()?, timeout_ms)?;
    let wanted = wanted.iter().map(|right| match right {
        Right::Read => (Operation::RD_KAFKA_ACL_OPERATION_READ, "Read"),
        Right::Write => (Operation::RD_KAFKA_ACL_OPERATION_WRITE, "Write"),
    });
    let lacking = wanted.filter(|(operation, _)| !allowed.contains(operation));
    Some(lacking.map(|(_, name)| name).collect())
}

fn allowed(
    client: &Client<impl ClientContext>,
    topic: &CString,
    timeout_ms: i32,
) -> Option<Vec<Operation>> {
    let client = client.native_ptr();
    // SAFETY: `client` outlives this function. Each object made here is destroyed once, after its last
    // use; the request copies its arguments; and what the event owns is copied before the event goes.
    unsafe {
        let queue = rd::rd_kafka_queue_new(client);
        let options = rd::rd_kafka_AdminOptions_new(
            client,
            rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        let topics = rd::rd_kafka_TopicCollection_of_topic_names([topic.as_ptr()].as_mut_ptr(), 1);
        rd::rd_kafka_error_destroy(rd::rd_kafka_AdminOptions_set_include_authorized_operations(
            options, 1,
        ));
        rd::rd_kafka_DescribeTopics(client, topics, options, queue);
        rd::rd_kafka_TopicCollection_destroy(topics);
        rd::rd_kafka_AdminOptions_destroy(options);

        let event = rd::rd_kafka_queue_poll(queue, timeout_ms);
        let (mut count, mut operations) = (0, ptr::null());
        if !event.is_null() {
            let result = rd::rd_kafka_event_DescribeTopics_result(event);
            if !result.is_null()
                && rd::rd_kafka_event_error(event)
                    == rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
            {
                let described = rd::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
                if count > 0 {
                    operations = rd::rd_kafka_TopicDescription_authorized_operations(
                        *described,
                        &raw mut count,
                    );
                }
            }
        }
        let allowed =
            (!operations.is_null()).then(|| slice::from_raw_parts(operations, count).to_vec());
        rd::rd_kafka_event_destroy(event);
        rd::rd_kafka_queue_destroy(queue);
        allowed
    }
}
