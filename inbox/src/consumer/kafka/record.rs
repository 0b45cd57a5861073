//! Copies a record out of librdkafka.

use std::{ffi::CStr, ptr, slice, sync::Arc};

use oncebox_driver::headers;
use rdkafka::{
    Message,
    bindings::{rd_kafka_header_get_all, rd_kafka_message_headers},
    message::BorrowedMessage,
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};

use crate::message::Record;

pub(super) fn copy(message: &BorrowedMessage<'_>, topic: Arc<str>) -> Record {
    Record {
        topic,
        partition: message.partition(),
        offset: message.offset(),
        time: message.timestamp().to_millis(),
        key: message.key().map(Vec::from),
        payload: message.payload().map(Vec::from),
        headers: encoded_headers(message),
    }
}

/// rdkafka's own accessors panic on a name that is not UTF-8.
#[expect(unsafe_code)]
fn encoded_headers(message: &BorrowedMessage<'_>) -> Vec<u8> {
    let mut encoded = Vec::new();
    let mut list = ptr::null_mut();
    // SAFETY: The message outlives this function, and owns the list and all that it points to.
    // After each successful call, `name` ends in NUL, and `value` is null or has `size` bytes.
    unsafe {
        if rd_kafka_message_headers(message.ptr(), &raw mut list) != OK {
            return encoded;
        }
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        for index in 0.. {
            if rd_kafka_header_get_all(list, index, &raw mut name, &raw mut value, &raw mut size)
                != OK
            {
                break;
            }
            let value = (!value.is_null()).then(|| slice::from_raw_parts(value.cast::<u8>(), size));
            headers::push(&mut encoded, CStr::from_ptr(name).to_bytes(), value);
        }
    }
    encoded
}
