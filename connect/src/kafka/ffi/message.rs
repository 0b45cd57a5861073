//! Parts of a record that rdkafka has read or reported on.

use std::{ffi::CStr, ptr, slice};

use rdkafka::{
    bindings as rd, message::BorrowedMessage,
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};

/// The last header of this name. rdkafka's own accessors panic if any header's name is not UTF-8.
pub fn last_header<'a>(record: &'a BorrowedMessage<'_>, name: &CStr) -> Option<&'a [u8]> {
    let (mut headers, mut value, mut size) = (ptr::null_mut(), ptr::null(), 0);
    // SAFETY: the record owns its headers and their values, and a value that is not null has `size` bytes.
    unsafe {
        let found = rd::rd_kafka_message_headers(record.ptr(), &raw mut headers) == OK
            && rd::rd_kafka_header_get_last(headers, name.as_ptr(), &raw mut value, &raw mut size)
                == OK;
        (found && !value.is_null()).then(|| slice::from_raw_parts(value.cast(), size))
    }
}

/// The address of the broker's words about a refused record, or 0. librdkafka has freed them by now.
pub fn explanation_address(record: &BorrowedMessage<'_>) -> usize {
    // SAFETY: the call reads one field of a live message, and its result is never followed.
    unsafe { rd::rd_kafka_message_produce_errstr(record.ptr()) }.addr()
}
