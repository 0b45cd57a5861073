//! Pausing and resuming the relay or a consumer.

use std::time::{Duration, Instant};

use oncebox_inbox::store::{Runner, offsets::progress, reports};

use crate::{
    consumers::{
        read::{is_reported, running},
        settings::Settings,
        status::{ConsumerState, Instance},
    },
    database::Database,
    error::{Error, Result},
    store::lease,
};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than a handler may take by default.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(40);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns 1 if that is a change, and otherwise 0.
pub(crate) async fn set(database: &Database, consumer: Option<&str>, paused: bool) -> Result<u64> {
    if let Some(consumer) = consumer {
        return reports::set_paused(database, consumer, paused).await;
    }
    let mut changed = database.rows(lease::SET_PAUSED, &[&paused]).await?;
    if paused && database.rows(&lease::read(), &[]).await?.is_empty() {
        changed = (database.rows(lease::BEGIN_PAUSED, &[]).await).map_err(|error| {
            let advice = "relay_lease was emptied, so start a relay or pause as the schema's owner";
            Error::new(error.kind(), format!("{advice}: {error}"))
        })?;
    }
    Ok(changed.len() as u64)
}

/// Waits until nothing more can reach Kafka or a handler. Otherwise it returns why something still might.
pub(crate) async fn await_effect(
    database: &Database,
    consumer: Option<&str>,
) -> Result<Option<String>> {
    let started = Instant::now();
    loop {
        let unsettled = match consumer {
            None => look_at_relay(database).await?,
            Some(consumer) => look_at_consumer(database, consumer).await?,
        };
        match unsettled {
            Some((_, patience)) if started.elapsed() < patience => {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            _ => return Ok(unsettled.map(|(why, _)| why.to_owned())),
        }
    }
}

/// Why a pause has not taken effect, and how long that is worth waiting for.
type Unsettled = Option<(&'static str, Duration)>;

async fn look_at_relay(database: &Database) -> Result<Unsettled> {
    let why = "a batch may or may not be in Kafka. A running relay will find out which";
    let row = database.row(&lease::batches(), &[]).await?;
    let patience = SETTLE_TIMEOUT * u32::from(row.named::<bool>("leading")?);
    Ok(row.named::<bool>("unsettled")?.then_some((why, patience)))
}

async fn look_at_consumer(database: &Database, consumer: &str) -> Result<Unsettled> {
    let why = "not every partition's owner has confirmed it. An instance that lacks the grants does not pause";
    let running = running(database, consumer).await?;
    let settings = Settings::read(database, Some(consumer)).await?.pop();
    let Some(settings) = settings.filter(|_| !running.is_empty()) else {
        let why = "no instance of the consumer is known to run. One that starts will be paused, unless it lacks the grants";
        return Ok(Some((why, Duration::ZERO)));
    };
    let has_confirmed = |instance: &Instance| {
        let is_later = |paused_at| instance.reported_at > paused_at;
        instance.state == ConsumerState::Paused && settings.paused_at.is_some_and(is_later)
    };
    if !running.iter().all(has_confirmed) {
        return Ok(Some((why, CONFIRM_TIMEOUT)));
    }
    let partitions = progress::extents(database, consumer).await?;
    let mut read = partitions.iter().filter(|one| settings.reads(&one.topic));
    let all_owned = read.all(|one| is_reported(&running, &one.topic, one.number));
    Ok((!all_owned).then_some((why, REBALANCE_TIMEOUT)))
}
