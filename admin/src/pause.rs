//! Pausing and resuming the relay.

use std::time::{Duration, Instant};

use oncebox_inbox::store::{Runner, history::Action};
use serde::Serialize;
use serde_json::json;

use crate::{
    database::Database,
    error::{Error, Result},
    store::lease,
};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(30);

/// How a pause took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Paused {
    /// False if it was paused already.
    pub changed: bool,
    /// For the relay, false if one batch may or may not be in Kafka; a running relay will find out
    /// which. For a consumer, false unless the owner of every partition has reported that it has stopped.
    pub settled: bool,
}

pub(crate) async fn pause(database: &Database) -> Result<Paused> {
    let changed = set_paused(database, true).await?;
    let started = Instant::now();
    loop {
        let row = database.row(&lease::batches(), &[]).await?;
        let (unsettled, led): (bool, bool) = (row.named("unsettled")?, row.named("leading")?);
        if !unsettled || !led || started.elapsed() > SETTLE_TIMEOUT {
            let settled = !unsettled;
            return Ok(Paused { changed, settled });
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Returns whether that is a change.
pub(crate) async fn set_paused(database: &Database, paused: bool) -> Result<bool> {
    let action = Action::new(if paused { "pause" } else { "resume" }, json!({}));
    let set = async {
        let mut changed = database.rows(lease::SET_PAUSED, &[&paused]).await?;
        if paused && database.rows(&lease::read(), &[]).await?.is_empty() {
            changed = (database.rows(lease::BEGIN_PAUSED, &[]).await).map_err(|error| {
                let advice =
                    "relay_lease was emptied, so start a relay or pause as the schema's owner";
                Error::new(error.kind(), format!("{advice}: {error}"))
            })?;
        }
        Ok(changed.len() as u64)
    };
    Ok(action.record(database, set).await? > 0)
}
