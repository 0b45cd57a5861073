//! Takes a transactional id, or finds out whether the relay could without fencing whoever has it.

use std::{
    ffi::CString,
    sync::mpsc::{self, Receiver},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig,
    error::RDKafkaErrorCode as Code,
    producer::{Producer as _, ProducerContext, ThreadedProducer},
};

use super::{
    cluster::{Cluster, asking_config},
    context::Context,
    ffi::{self, LoggedIn},
    settings::creation_error,
};
use crate::error::Error;

/// Long enough for a coordinator to settle an open transaction, short enough to report a cluster without one.
const INIT_TIMEOUT: Duration = Duration::from_secs(5);

/// librdkafka tells the outcome of a search for the coordinator only in its log.
const SEARCHING: &str = "Unable to query for transaction coordinator";
const FOUND: &str = "Transaction coordinator is broker";
const FORBIDDEN: &str = "AUTHORIZATION_FAILED";

/// The default `transaction.timeout.ms` of a relay that waits this long for an answer.
pub fn transaction_timeout(timeout: Duration) -> Duration {
    timeout * 2
}

/// Fences the previous producer with this transactional id, and settles its open transaction.
pub fn init(
    producer: &ThreadedProducer<impl ProducerContext + 'static>,
    transactional_id: &str,
    timeout: Duration,
) -> Result<(), Error> {
    producer.init_transactions(INIT_TIMEOUT.min(timeout)).map_err(|error| {
        let fix = match error.rdkafka_error_code() {
            Some(Code::TransactionalIdAuthorizationFailed) => {
                format!("Allow Write and Describe on the transactional id {transactional_id}")
            }
            _ if error.to_string().contains("concurrent operation") => {
                "The last transaction cannot end while one of its partitions has fewer replicas in sync than \
                 its min.insync.replicas: bring back the brokers that are down"
                    .to_owned()
            }
            _ => "Unless brokers are down, the cluster cannot do transactions: with fewer than three brokers, set \
                  transaction.state.log.replication.factor and transaction.state.log.min.isr to 1"
                .to_owned(),
        };
        Error::kafka(format_args!(
            "cannot start Kafka transactions ({error}). {fix}; or run with --delivery at-least-once"
        ))
    })
}

/// Takes `id` as a relay would, so it must be one that nobody uses. False if an ACL forbids that.
pub fn may_init(cluster: &Cluster, id: &str) -> Result<bool, Error> {
    let timeout = transaction_timeout(cluster.timeout())
        .as_millis()
        .to_string();
    let defaults = [
        ("reconnect.backoff.max.ms", "1000"),
        ("transaction.timeout.ms", &timeout),
    ];
    let mut settings = asking_config(cluster.settings(), &defaults);
    settings.set("transactional.id", id);
    let client = create(&settings, cluster.settings().context())?;
    let Err(error) = init(&client, id, cluster.timeout()) else {
        return Ok(true);
    };
    match client.client().fatal_error() {
        Some((Code::TransactionalIdAuthorizationFailed, _)) => Ok(false),
        _ => Err(error),
    }
}

/// Asks for the id's coordinator, which takes Describe. Write implies that right.
///
/// librdkafka sends this request only on its way to initialising the id. So the search starts while
/// the client knows no broker, and a fatal error then cuts off every step that would follow it.
pub fn may_describe(cluster: &Cluster, id: &str) -> Result<bool, Error> {
    let mut settings = never_accepted(cluster, id);
    let brokers = CString::new(settings.get("bootstrap.servers").unwrap_or_default());
    let brokers = brokers.map_err(Error::kafka)?;
    settings.remove("bootstrap.servers").set("debug", "eos");
    let (listener, log) = mpsc::channel();
    let mut context = cluster.settings().context();
    context.listener = Some(listener);
    let client = create(&settings, context)?;
    let silent = || {
        Error::kafka(format_args!(
            "no broker coordinates the transactional id {id}. Unless brokers are down, the cluster \
             cannot do transactions: with fewer than three brokers, set \
             transaction.state.log.replication.factor and transaction.state.log.min.isr to 1; or \
             run with --delivery at-least-once"
        ))
    };

    // It times out, and the search goes on.
    let _ = client.init_transactions(Duration::from_millis(1));
    first_of(&log, &[SEARCHING], cluster.timeout()).ok_or_else(silent)?;
    ffi::raise_fatal_error(client.client(), c"this client only asks");
    ffi::add_brokers(client.client(), &brokers);
    let answer = first_of(&log, &[FOUND, FORBIDDEN], cluster.timeout());
    Ok(answer.ok_or_else(silent)? == FOUND)
}

/// Kafka checks Write before it refuses the timeout, and does nothing else. A broker can be set to
/// take any timeout, so this is only for an id that nobody uses.
pub fn may_write(cluster: &Cluster, id: &str) -> Result<bool, Error> {
    let client = create(&never_accepted(cluster, id), cluster.settings().context())?;
    let Err(error) = client.init_transactions(cluster.timeout()) else {
        return Ok(true);
    };
    match error.rdkafka_error_code() {
        Some(Code::InvalidTransactionTimeout) => Ok(true),
        Some(Code::TransactionalIdAuthorizationFailed) => Ok(false),
        _ => Err(Error::kafka(format_args!(
            "cannot ask about the transactional id {id}: {error}"
        ))),
    }
}

fn create(
    settings: &ClientConfig,
    context: Context,
) -> Result<LoggedIn<ThreadedProducer<Context>>, Error> {
    context.into_client(settings).map_err(creation_error)
}

/// Settings for a producer whose transactions would last 24 days.
fn never_accepted(cluster: &Cluster, id: &str) -> ClientConfig {
    let mut settings = asking_config(cluster.settings(), &[]);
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
