//! A queue for what a client fetches. rdkafka's own `poll` does not tell which partition an error
//! is about, and a corrupt record is such an error.

use std::{
    ffi::{CStr, CString},
    marker::PhantomData,
    ptr::NonNull,
    sync::Arc,
    time::Duration,
};

use rdkafka::{
    ClientContext, bindings as rd, client::Client, error::RDKafkaErrorCode,
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};

use super::record::{self, FetchedRecord};

/// What a partition delivered in place of a record.
pub struct FetchError {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: i64,
    pub code: RDKafkaErrorCode,
    pub reason: String,
}

/// It must go before its client does, which would wait for what it holds.
pub struct FetchQueue<'a> {
    client: *mut rd::rd_kafka_t,
    queue: *mut rd::rd_kafka_queue_t,
    /// So that records share their topic's name.
    topics: Vec<Arc<str>>,
    borrow: PhantomData<&'a ()>,
}

impl<'a> FetchQueue<'a> {
    pub fn new(client: &'a Client<impl ClientContext>) -> Self {
        let client = client.native_ptr();
        Self {
            client,
            // SAFETY: The client is alive.
            queue: unsafe { rd::rd_kafka_queue_new(client) },
            topics: Vec::new(),
            borrow: PhantomData,
        }
    }

    /// Has a partition delivered here, until it is unassigned.
    pub fn take_over(&self, topic: &str, partition: i32) {
        let topic = CString::new(topic).unwrap_or_default();
        // SAFETY: The client and the queue are alive. The handle to the partition's queue is our own.
        unsafe {
            let source = rd::rd_kafka_queue_get_partition(self.client, topic.as_ptr(), partition);
            if !source.is_null() {
                rd::rd_kafka_queue_forward(source, self.queue);
                rd::rd_kafka_queue_destroy(source);
            }
        }
    }

    pub fn poll(&mut self, timeout: Duration) -> Option<Result<FetchedRecord, FetchError>> {
        let timeout_ms = timeout.as_millis().try_into().unwrap_or(i32::MAX);
        // SAFETY: The queue is alive. The message is ours until it is destroyed, and all that is
        // kept of it is copied before that. An error's text ends in NUL, as a topic's name does.
        unsafe {
            let pointer = NonNull::new(rd::rd_kafka_consume_queue(self.queue, timeout_ms))?;
            let message = pointer.as_ref();
            let topic = match message.rkt.is_null() {
                true => Arc::default(),
                false => self.shared_name(CStr::from_ptr(rd::rd_kafka_topic_name(message.rkt))),
            };
            let item = if message.err == OK {
                Ok(record::copy(pointer, topic))
            } else {
                let reason = CStr::from_ptr(rd::rd_kafka_message_errstr(pointer.as_ptr()));
                Err(FetchError {
                    topic,
                    partition: message.partition,
                    offset: message.offset,
                    code: message.err.into(),
                    reason: reason.to_string_lossy().into_owned(),
                })
            };
            rd::rd_kafka_message_destroy(pointer.as_ptr());
            Some(item)
        }
    }

    pub fn is_empty(&self) -> bool {
        // SAFETY: The queue is alive.
        unsafe { rd::rd_kafka_queue_length(self.queue) == 0 }
    }

    /// How many events wait for the client's own `poll`.
    pub fn other_events(&self) -> usize {
        // SAFETY: The client is alive. The handle to its queue is our own.
        unsafe {
            let queue = rd::rd_kafka_queue_get_consumer(self.client);
            if queue.is_null() {
                return 0;
            }
            let length = rd::rd_kafka_queue_length(queue);
            rd::rd_kafka_queue_destroy(queue);
            length
        }
    }

    /// Where the log began according to the last fetch, or less than 0. This asks no broker.
    pub fn log_start(&self, topic: &str, partition: i32) -> i64 {
        let topic = CString::new(topic).unwrap_or_default();
        let (mut start, mut end) = (-1, -1);
        // SAFETY: The client is alive, and so are the name and the two results.
        unsafe {
            let (start, end) = (&raw mut start, &raw mut end);
            rd::rd_kafka_get_watermark_offsets(self.client, topic.as_ptr(), partition, start, end);
        }
        start
    }

    fn shared_name(&mut self, name: &CStr) -> Arc<str> {
        let mut known = self.topics.iter();
        if let Some(topic) = known.find(|topic| topic.as_bytes() == name.to_bytes()) {
            return topic.clone();
        }
        let topic: Arc<str> = name.to_string_lossy().into();
        self.topics.push(topic.clone());
        topic
    }
}

impl Drop for FetchQueue<'_> {
    fn drop(&mut self) {
        // SAFETY: The queue is ours. A partition that still points to it finds it disabled.
        unsafe { rd::rd_kafka_queue_destroy(self.queue) }
    }
}
