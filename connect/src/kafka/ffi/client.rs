//! Calls on a client as a whole.

use std::{ffi::CStr, time::Duration};

use rdkafka::{ClientContext, bindings as rd, client::Client, error::RDKafkaErrorCode as Code};

/// Sends what is queued at once, and says whether every record was answered within `timeout`.
///
/// rdkafka's own flush sleeps 100 ms if anything is outstanding, and does not cut the linger short.
pub fn flush(client: &Client<impl ClientContext>, timeout: Duration) -> bool {
    let timeout_ms = timeout.as_millis().try_into().unwrap_or(i32::MAX);
    // SAFETY: the client is alive, and librdkafka's calls are thread-safe.
    Code::from(unsafe { rd::rd_kafka_flush(client.native_ptr(), timeout_ms) }) == Code::NoError
}

pub(in crate::kafka) fn raise_fatal_error(client: &Client<impl ClientContext>, reason: &CStr) {
    let error = rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__STATE;
    // SAFETY: the client and the string outlive the call, which copies what it keeps.
    unsafe { rd::rd_kafka_test_fatal_error(client.native_ptr(), error, reason.as_ptr()) };
}

pub(in crate::kafka) fn add_brokers(client: &Client<impl ClientContext>, brokers: &CStr) {
    // SAFETY: the client and the string outlive the call, which copies what it keeps.
    unsafe { rd::rd_kafka_brokers_add(client.native_ptr(), brokers.as_ptr()) };
}
