//! Copies a record out of librdkafka.

use std::{
    ffi::{CStr, c_void},
    ptr::{self, NonNull},
    slice,
    sync::Arc,
};

use oncebox_core::headers;
use rdkafka::{
    Message, bindings as rd, message::BorrowedMessage,
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};

use super::epochs;

/// A record that owns its bytes.
pub struct FetchedRecord {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: i64,
    pub leader_epoch: Option<i32>,
    /// Milliseconds since 1970.
    pub time: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub payload: Option<Vec<u8>>,
    /// In their stored form.
    pub headers: Vec<u8>,
}

impl From<&BorrowedMessage<'_>> for FetchedRecord {
    fn from(record: &BorrowedMessage<'_>) -> Self {
        // SAFETY: rdkafka lends only live messages that are no errors.
        unsafe { copy(NonNull::new_unchecked(record.ptr()), record.topic().into()) }
    }
}

/// # Safety
/// `pointer` must be to a live message that is no error.
pub(super) unsafe fn copy(
    pointer: NonNull<rd::rd_kafka_message_t>,
    topic: Arc<str>,
) -> FetchedRecord {
    // SAFETY: The message owns its key and its payload, which have these lengths.
    unsafe {
        let headers = encoded_headers(pointer.as_ptr());
        let time = rd::rd_kafka_message_timestamp(pointer.as_ptr(), ptr::null_mut());
        let message = pointer.as_ref();
        FetchedRecord {
            topic,
            partition: message.partition,
            offset: message.offset,
            leader_epoch: epochs::known(rd::rd_kafka_message_leader_epoch(pointer.as_ptr())),
            time: (time != -1).then_some(time),
            key: bytes(message.key, message.key_len).map(Vec::from),
            payload: bytes(message.payload, message.len).map(Vec::from),
            headers,
        }
    }
}

/// # Safety
/// `start` must be null, or have `length` bytes for as long as the result is used.
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: As the caller promises.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
}

/// # Safety
/// `message` must be alive.
unsafe fn encoded_headers(message: *const rd::rd_kafka_message_t) -> Vec<u8> {
    let mut encoded = Vec::new();
    let mut list = ptr::null_mut();
    // SAFETY: The message owns the list and all that it points to. After each successful call,
    // `name` ends in NUL, and `value` is null or has `size` bytes.
    unsafe {
        if rd::rd_kafka_message_headers(message, &raw mut list) != OK {
            return encoded;
        }
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        for index in 0.. {
            if rd::rd_kafka_header_get_all(
                list,
                index,
                &raw mut name,
                &raw mut value,
                &raw mut size,
            ) != OK
            {
                break;
            }
            let name = CStr::from_ptr(name).to_bytes();
            headers::push(&mut encoded, name, bytes(value, size));
        }
    }
    encoded
}
