//! `oncebox dedup`: an inbox whose handler stages each message again, and a relay.

use std::time::{Duration as Time, UNIX_EPOCH};

use anyhow::Result;
use deadpool_postgres::{Object, Pool, PoolError, Transaction};
use humantime::Duration;
use oncebox_connect::{kafka::Purpose, postgres};
use oncebox_core::{Backoff, DatabaseError, SqlClass, Stop, headers::ORIGINAL_TIME};
use oncebox_inbox::{Consumer, Failure, IdSource, Inbox, Isolation, Message, Service, Tombstones};
use oncebox_outbox::{ErrorKind, Event, Outbox};
use tokio::time::{sleep, timeout};
use tokio_postgres::IsolationLevel;

use super::{
    connection::DatabaseArgs,
    listen::{self, Watched},
    relay::PublishingArgs,
};
use crate::{Error, Health, config::DEFAULT_TIMEOUT};

const EXAMPLES: &str = "\
Needs a schema made by `oncebox migrate`, and both topics. It also relays that schema's outbox.
A record without an id is set aside: see `oncebox failed list --consumer dedup:FROM:TO`.

Examples:
  oncebox dedup --from orders --to orders-once --id header:id
  oncebox dedup --from alerts --to alerts-once --id json:/alert/name --window 30m";

const CONNECTIONS: usize = 5;
const BATCH_MESSAGES: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The topic to read
    #[arg(long, value_name = "TOPIC")]
    from: String,
    /// The topic to write. Keys, payloads, headers, times and each key's order are kept
    #[arg(long, value_name = "TOPIC")]
    to: String,
    /// What makes two records the same: default, header:NAME, key, json:/pointer, registry-json:/pointer, cloudevent, content or position
    #[arg(long, value_name = "SPEC")]
    id: IdSource,
    /// Let an id through again if its timestamp is at least this far from every copy that passed
    #[arg(long, value_name = "DURATION")]
    window: Option<Duration>,
    /// What to do with records that have no payload [default: as any record, so one without an id is set aside, as with `--id key` and no window]
    #[arg(long, value_name = "CHOICE")]
    tombstones: Option<TombstoneChoice>,
    /// How long ids are remembered
    #[arg(long, default_value = "7d", value_name = "DURATION")]
    retention: Duration,
    /// The name of the consumer and its group [default: dedup:FROM:TO]
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    listen: listen::Args,
    #[command(flatten)]
    publishing: PublishingArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TombstoneChoice {
    /// Copy each, in its key's order
    Pass,
    /// Leave them out
    Skip,
}

pub(super) async fn run(mut args: Args, database: &DatabaseArgs) -> Result<()> {
    let signal = crate::shutdown_signal();
    if args.from == args.to {
        return Err(Error::settings("--from and --to must be different topics").into());
    }
    let probe = Event::new(&args.to, "");
    (probe.check_fields()).map_err(|error| Error::settings(format!("--to: {error}")))?;
    args.publishing.kafka.purpose = Purpose::Both;
    let outbox = Outbox::new()
        .schema(database.schema.clone())
        .max_event_bytes(usize::MAX);
    let relay = args.publishing.builder(database)?.build()?;
    let pool = postgres::pool(&database.target()?, CONNECTIONS)?;
    let consumer = consumer(&args, database, pool.clone(), outbox.clone())?;

    let health = (relay.health(), consumer.health());
    let consume = async move |mut stop: Stop| {
        tokio::select! {
            staged = await_staging(&outbox, probe, &pool) => staged?,
            () = &mut stop => return Ok(()),
        }
        anyhow::Ok(consumer.run(stop).await?)
    };
    let both = async {
        let ended = Service::new()
            .with_task(consume)
            .with(relay)
            .run(signal)
            .await;
        // The exit code goes by the kind of the relay's error.
        ended.map_err(|error| {
            error
                .downcast::<Error>()
                .map_or_else(Into::into, Into::into)
        })
    };
    args.listen.serve_during(health, both).await
}

impl Watched for (Health, oncebox_inbox::Health) {
    fn verdict(&self) -> Result<String, String> {
        let role = self.0.verdict()?;
        self.1.problem().map_or(Ok(role), Err)
    }

    fn set_gauges(&self) {
        self.0.set_gauges();
    }
}

fn consumer(
    args: &Args,
    database: &DatabaseArgs,
    pool: Pool,
    outbox: Outbox,
) -> Result<Consumer, Error> {
    let name = args
        .consumer
        .clone()
        .unwrap_or_else(|| format!("dedup:{}:{}", args.from, args.to));
    let inbox = Inbox::new(pool, &name)
        .schema(database.schema.clone())
        .isolation(Isolation::ReadCommitted)
        .retention(*args.retention);
    let mut builder = Consumer::builder(inbox, "")
        .kafka_settings(database.kafka(&args.publishing.kafka)?)
        .topic(&args.from)
        .id(args.id.clone());
    if let Some(window) = args.window {
        builder = builder.window(*window);
    }
    builder = match args.tombstones {
        Some(TombstoneChoice::Pass) => builder.tombstones(Tombstones::Handle),
        Some(TombstoneChoice::Skip) => builder.tombstones(Tombstones::Skip),
        None => builder,
    };
    let topic = args.to.clone();
    builder
        .build_batch(BATCH_MESSAGES, async move |tx, messages| {
            stage_copies(&outbox, tx, &topic, messages).await
        })
        .map_err(|error| Error::settings(error.to_string()))
}

/// Finds a missing grant now, rather than once for each message. It waits out all else, since the
/// relay beside it ends the command for a wrong login or schema.
async fn await_staging(outbox: &Outbox, probe: Event, pool: &Pool) -> Result<()> {
    let mut failures = 0u32;
    loop {
        let tried = timeout(DEFAULT_TIMEOUT, try_staging(outbox, probe.clone(), pool)).await;
        let error = match tried.unwrap_or_else(|late| Err(late.into())) {
            Err(error) if !lacks_grant(&error) => error,
            outcome => return outcome,
        };
        tracing::warn!(%error, "cannot stage copies yet; will keep trying");
        failures = failures.saturating_add(1);
        sleep(Backoff::new(Time::from_millis(200), Time::from_secs(5)).after(failures)).await;
    }
}

async fn try_staging(outbox: &Outbox, probe: Event, pool: &Pool) -> Result<()> {
    let mut client = match pool.get().await {
        Err(PoolError::Backend(error)) => return Err(DatabaseError::from(error).into()),
        // Out of the pool, so that a silent connection is not used again.
        pooled => Object::take(pooled?),
    };
    let tx = client
        .build_transaction()
        .isolation_level(IsolationLevel::ReadCommitted)
        .start()
        .await?;
    outbox.stage(&tx, probe).await?;
    Ok(tx.rollback().await?)
}

fn lacks_grant(error: &anyhow::Error) -> bool {
    // Only below the outbox's error. A refused login is for the relay to explain.
    let mut causes = error
        .chain()
        .skip(1)
        .filter_map(|cause| cause.downcast_ref());
    causes.any(|cause: &DatabaseError| cause.class() == Some(SqlClass::NoPrivilege))
}

async fn stage_copies(
    outbox: &Outbox,
    tx: &Transaction<'_>,
    topic: &str,
    messages: &[Message],
) -> Result<(), Failure> {
    let events = messages
        .iter()
        .map(|message| copy(message, topic))
        .collect::<Result<Vec<_>, _>>()?;
    match outbox.stage_all(tx, events).await {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::InvalidEvent => Err(Failure::reject(error)),
        Err(error) => Err(error.into()),
    }
}

fn copy(message: &Message, topic: &str) -> Result<Event, Failure> {
    // The original's time goes in a header. As the copy's timestamp, it would make the copy of an old
    // record expire on arrival.
    let time = message
        .timestamp()
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let time = time.map(|time| time.as_millis().to_string());
    let time = time
        .as_ref()
        .map(|time| (ORIGINAL_TIME.as_bytes(), Some(time.as_bytes())));
    let headers = message
        .headers()
        .chain(time)
        // Consumers would see the original's id in place of the new one.
        .filter(|(name, _)| !(message.has_new_ids() && *name == b"id"))
        .map(|(name, value)| Some((str::from_utf8(name).ok()?, value)));
    let headers: Option<Vec<_>> = headers.collect();
    let headers = headers
        .ok_or_else(|| Failure::reject("a header's name is not UTF-8, so it cannot be copied"))?;
    let mut event = match message.payload() {
        Some(payload) => Event::new(topic, payload),
        None => Event::without_payload(topic),
    };
    if let Some(key) = message.key() {
        event = event.key(key);
    }
    Ok(event
        .id(message.derive_id("copy"))
        .verbatim_headers(headers))
}
