//! Finds out whether the relay can use its transactional id, without initialising it.
//!
//! That would fence whoever publishes under the id, and the lease cannot tell whether anyone does:
//! this database may be a copy of theirs.

use std::{
    ffi::CString,
    ptr,
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, bindings as c, error::RDKafkaErrorCode as Code, producer::Producer as _,
};

use super::{Verdict, client};
use crate::{builder::Config, fault::Fault, publish::Producer};

/// librdkafka tells the outcome of a search for the coordinator only in its log.
const SEARCHING: &str = "Unable to query for transaction coordinator";
const FOUND: &str = "Transaction coordinator is broker";
const FORBIDDEN: &str = "AUTHORIZATION_FAILED";

/// `unused` says that no relay has ever run under `id`.
pub(super) fn check(
    config: &Arc<Config>,
    id: &str,
    unused: bool,
) -> Result<(Verdict, String), Fault> {
    // An ACL on a prefix covers this id too. No relay can have it, since names have no colon.
    let stand_in = format!("{id}:check");
    let producer = Producer::plain(config, Some(&stand_in))?;
    let tried = match producer.take_over(&stand_in) {
        Ok(()) => true,
        Err(_) if fatal_error(&producer) == Code::TransactionalIdAuthorizationFailed => false,
        Err(fault) => return Err(fault),
    };
    let forbidden = || {
        Fault::kafka(format_args!(
            "the relay may not start Kafka transactions: allow its Kafka user Write on the \
             transactional id {id}; or run with --delivery at-least-once"
        ))
    };
    if !may_describe(config, id)? {
        return Err(forbidden());
    }
    let message = if tried {
        format!("began as {stand_in}, and left {id} alone")
    } else if !unused {
        format!("the relay has a right on {id}; only using it would show that the right is Write")
    } else if may_write(config, id)? {
        format!("the relay may use {id}")
    } else {
        return Err(forbidden());
    };
    Ok((Verdict::Ok, message))
}

/// Asks for the id's coordinator, which takes Describe. Write implies that right.
///
/// librdkafka sends this request only on its way to initialising the id. So the search starts while
/// the client knows no broker, and a fatal error then cuts off every step that would follow it.
fn may_describe(config: &Config, id: &str) -> Result<bool, Fault> {
    let mut settings = never_accepted(config, id);
    let brokers = CString::new(settings.get("bootstrap.servers").unwrap_or_default());
    let brokers = brokers.map_err(Fault::kafka)?;
    settings.remove("bootstrap.servers").set("debug", "eos");
    let (client, log) = client::create(config, &settings)?;
    let silent = || {
        Fault::kafka(format_args!(
            "no broker coordinates the transactional id {id}. Unless brokers are down, the cluster \
             cannot do transactions: with fewer than three brokers, set \
             transaction.state.log.replication.factor and transaction.state.log.min.isr to 1; or \
             run with --delivery at-least-once"
        ))
    };

    // It times out, and the search goes on.
    let _ = client.init_transactions(Duration::from_millis(1));
    first_of(&log, &[SEARCHING], config.timeout).ok_or_else(silent)?;
    let native = client.client().native_ptr();
    let error = c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__STATE;
    // SAFETY: `client` and both strings outlive the calls, which copy what they keep.
    #[allow(unsafe_code)]
    unsafe {
        c::rd_kafka_test_fatal_error(native, error, c"this client only asks".as_ptr());
        c::rd_kafka_brokers_add(native, brokers.as_ptr());
    }
    let answer = first_of(&log, &[FOUND, FORBIDDEN], config.timeout);
    Ok(answer.ok_or_else(silent)? == FOUND)
}

/// Kafka checks Write before it refuses the timeout, and does nothing else. A broker can be set to
/// take any timeout, so this is only for an id that nobody uses.
fn may_write(config: &Config, id: &str) -> Result<bool, Fault> {
    let (client, _) = client::create(config, &never_accepted(config, id))?;
    let Err(error) = client.init_transactions(config.timeout) else {
        return Ok(true);
    };
    match error.rdkafka_error_code() {
        Some(Code::InvalidTransactionTimeout) => Ok(true),
        Some(Code::TransactionalIdAuthorizationFailed) => Ok(false),
        _ => Err(Fault::kafka(format_args!(
            "cannot ask about the transactional id {id}: {error}"
        ))),
    }
}

/// Settings for a producer whose transactions would last 24 days.
fn never_accepted(config: &Config, id: &str) -> ClientConfig {
    let mut settings = client::settings(config);
    settings
        .set("transactional.id", id)
        // librdkafka adds 100 to it.
        .set("transaction.timeout.ms", (i32::MAX - 100).to_string())
        // Otherwise it would be nearly as long.
        .set("socket.timeout.ms", "60000");
    settings
}

/// Waits for a line with one of these texts.
fn first_of<'a>(log: &Receiver<String>, texts: &[&'a str], timeout: Duration) -> Option<&'a str> {
    let deadline = Instant::now() + timeout;
    loop {
        let left = deadline.checked_duration_since(Instant::now())?;
        let line = log.recv_timeout(left).ok()?;
        if let Some(text) = texts.iter().find(|text| line.contains(**text)) {
            return Some(text);
        }
    }
}

#[allow(unsafe_code)]
fn fatal_error(producer: &Producer) -> Code {
    // SAFETY: the handle is valid for as long as `producer`, and nothing is written to an empty buffer.
    unsafe { c::rd_kafka_fatal_error(producer.native(), ptr::NonNull::dangling().as_ptr(), 0) }
        .into()
}
