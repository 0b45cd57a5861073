//! Parts of a record that rdkafka has read or reported on.

use std::{
    ffi::{CStr, CString, c_char},
    ptr, slice,
    sync::LazyLock,
};

use oncebox_core::headers;
use rdkafka::{
    Message, bindings as rd, message::BorrowedMessage,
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

/// The record's timestamp in milliseconds since 1970, or the one that a relay has replaced.
pub fn original_time(record: &BorrowedMessage<'_>) -> Option<i64> {
    static NAME: LazyLock<CString> =
        LazyLock::new(|| CString::new(headers::ORIGINAL_TIME).unwrap_or_default());
    let original = last_header(record, &NAME).and_then(headers::parse_time);
    original.or_else(|| record.timestamp().to_millis())
}

/// Whose words come with a refused record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Explanation {
    /// There are none, or nothing can tell whose they are.
    Unknown,
    /// librdkafka's own, for a record that was refused only because of another in its record batch.
    Neighbour,
    /// The broker's, known by their address. librdkafka has freed them by now.
    Broker(usize),
}

/// The error code cannot tell this: if a record batch has exactly one invalid record, librdkafka
/// gives that record's code to all the others too. But its words for those are a constant.
pub fn explanation(record: &BorrowedMessage<'_>) -> Explanation {
    // SAFETY: the call reads one field of a live message, and its result is never followed.
    let words = unsafe { rd::rd_kafka_message_produce_errstr(record.ptr()) };
    if words.is_null() || !*CAN_TELL_CONSTANTS {
        Explanation::Unknown
    } else if is_constant(words) {
        Explanation::Neighbour
    } else {
        Explanation::Broker(words.addr())
    }
}

/// False in a program that is linked statically.
static CAN_TELL_CONSTANTS: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: the call only looks up a constant.
    is_constant(unsafe { rd::rd_kafka_err2name(OK) })
});

/// Whether an address lies in the program or one of its libraries, and not on the heap.
#[cfg(unix)]
fn is_constant(address: *const c_char) -> bool {
    let mut found = std::mem::MaybeUninit::uninit();
    // SAFETY: the address is only compared, and `found` has room for the result.
    unsafe { libc::dladdr(address.cast(), found.as_mut_ptr()) != 0 }
}

#[cfg(not(unix))]
fn is_constant(_: *const c_char) -> bool {
    false
}
