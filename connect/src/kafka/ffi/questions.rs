//! Admin requests through a client that is no admin client, and so needs no connections of its own.

use std::{
    collections::HashMap,
    ffi::{CStr, CString, c_char},
    ptr, slice,
    time::Duration,
};

use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    bindings::{self as rd, rd_kafka_IsolationLevel_t as Isolation, rd_kafka_admin_op_t as Op},
    client::Client,
    error::RDKafkaErrorCode as Code,
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};

use super::epochs;

const LISTOFFSETS: Op = Op::RD_KAFKA_ADMIN_OP_LISTOFFSETS;
const DESCRIBECONFIGS: Op = Op::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS;
/// librdkafka's work grows with the square of a request's partitions.
const PARTITIONS_AT_ONCE: usize = 500;

/// Where a partition ends, as its leader says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub offset: i64,
    /// It grows whenever the partition loses or gains a leader.
    pub leader_epoch: Option<i32>,
}

/// Each partition's end, if its leader answers. With `stable`, that is the first offset of the oldest
/// open transaction, if there is one. The partitions must differ.
pub fn ends(
    client: &Client<impl ClientContext>,
    partitions: &[(&str, i32)],
    stable: bool,
    timeout: Duration,
) -> Vec<Option<End>> {
    let isolation = match stable {
        true => Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED,
        false => Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED,
    };
    let mut found = HashMap::new();
    for chunk in partitions.chunks(PARTITIONS_AT_ONCE) {
        let mut list = TopicPartitionList::with_capacity(chunk.len());
        for &(topic, partition) in chunk {
            let _ = list.add_partition(topic, partition).set_offset(Offset::End);
        }
        // SAFETY: The request copies the list. The answer owns `count` entries, each with a partition
        // that has a topic's name.
        unsafe {
            let send = |client, options, queue| {
                let error = rd::rd_kafka_AdminOptions_set_isolation_level(options, isolation);
                rd::rd_kafka_error_destroy(error);
                rd::rd_kafka_ListOffsets(client, list.ptr(), options, queue);
            };
            let read = |event| {
                let (result, mut count) = (rd::rd_kafka_event_ListOffsets_result(event), 0);
                let infos = rd::rd_kafka_ListOffsets_result_infos(result, &raw mut count);
                for &info in entries(infos, count) {
                    let one = &*rd::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
                    let epoch = rd::rd_kafka_topic_partition_get_leader_epoch(one);
                    let end = End {
                        offset: one.offset,
                        leader_epoch: epochs::known(epoch),
                    };
                    if one.err == OK && end.offset >= 0 {
                        found.insert((text(one.topic), one.partition), end);
                    }
                }
            };
            let _ = ask(client, LISTOFFSETS, timeout, send, read);
        }
    }
    let end = |&(topic, partition): &(&str, i32)| found.remove(&(topic.to_owned(), partition));
    partitions.iter().map(end).collect()
}

/// The numbers among the `wanted` settings of each topic whose settings we may read. The topics must differ.
pub fn topic_settings(
    client: &Client<impl ClientContext>,
    topics: &[&str],
    wanted: &[&'static str],
    timeout: Duration,
) -> HashMap<String, HashMap<&'static str, i64>> {
    let names = topics.iter().filter(|topic| !topic.is_empty());
    let names: Vec<_> = names.flat_map(|&topic| CString::new(topic)).collect();
    let mut found = HashMap::<_, HashMap<_, _>>::new();
    // SAFETY: A name that is not empty gives a resource, which the request copies and which is then
    // destroyed. The answer owns its resources and their entries, of which only a value can be null.
    unsafe {
        let send = |client, options: *mut _, queue| {
            let kind = rd::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            let new = |name: &CString| rd::rd_kafka_ConfigResource_new(kind, name.as_ptr());
            let mut resources: Vec<_> = names.iter().map(new).collect();
            let (first, count) = (resources.as_mut_ptr(), resources.len());
            rd::rd_kafka_DescribeConfigs(client, first, count, options, queue);
            rd::rd_kafka_ConfigResource_destroy_array(first, count);
        };
        let read = |event| {
            let (result, mut count) = (rd::rd_kafka_event_DescribeConfigs_result(event), 0);
            let resources = rd::rd_kafka_DescribeConfigs_result_resources(result, &raw mut count);
            for &resource in entries(resources, count) {
                let topic = text(rd::rd_kafka_ConfigResource_name(resource));
                let settings = rd::rd_kafka_ConfigResource_configs(resource, &raw mut count);
                for &setting in entries(settings, count) {
                    let name = text(rd::rd_kafka_ConfigEntry_name(setting));
                    if let Some(&name) = wanted.iter().find(|wanted| **wanted == name)
                        && let Ok(value) = text(rd::rd_kafka_ConfigEntry_value(setting)).parse()
                    {
                        found.entry(topic.clone()).or_default().insert(name, value);
                    }
                }
            }
        };
        if !names.is_empty() {
            let _ = ask(client, DESCRIBECONFIGS, timeout, send, read);
        }
    }
    found
}

/// Sends one request, and lends its answer to `read` if it has succeeded in time.
pub(super) fn ask<T>(
    client: &Client<impl ClientContext>,
    operation: Op,
    timeout: Duration,
    send: impl FnOnce(*mut rd::rd_kafka_t, *mut rd::rd_kafka_AdminOptions_t, *mut rd::rd_kafka_queue_t),
    read: impl FnOnce(*mut rd::rd_kafka_event_t) -> T,
) -> Result<T, Code> {
    let timeout_ms = timeout.as_millis().try_into().unwrap_or(i32::MAX / 2);
    let client = client.native_ptr();
    // SAFETY: The client outlives this block, and a request that is still under way holds its own
    // reference to the queue. Each object made here is destroyed once, after its last use.
    unsafe {
        let queue = rd::rd_kafka_queue_new(client);
        let options = rd::rd_kafka_AdminOptions_new(client, operation);
        rd::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, ptr::null_mut(), 0);
        send(client, options, queue);
        rd::rd_kafka_AdminOptions_destroy(options);
        // When one broker is silent, the others' answers come once the request has timed out.
        let event = rd::rd_kafka_queue_poll(queue, timeout_ms.saturating_add(1000));
        let mut answer = Err(Code::OperationTimedOut);
        if !event.is_null() {
            answer = match rd::rd_kafka_event_error(event) {
                OK => Ok(read(event)),
                code => Err(code.into()),
            };
            rd::rd_kafka_event_destroy(event);
        }
        rd::rd_kafka_queue_destroy(queue);
        answer
    }
}

/// # Safety
/// Unless `count` is 0, `first` must have that many entries for as long as the result is used.
pub(super) unsafe fn entries<'a, T>(first: *const T, count: usize) -> &'a [T] {
    match count {
        0 => &[],
        // SAFETY: As the caller promises.
        _ => unsafe { slice::from_raw_parts(first, count) },
    }
}

/// # Safety
/// `start` must be null, or lead to a NUL.
pub(super) unsafe fn text(start: *const c_char) -> String {
    match start.is_null() {
        true => String::new(),
        // SAFETY: As the caller promises.
        false => unsafe { CStr::from_ptr(start) }.to_string_lossy().into(),
    }
}
