//! Pausing and resuming the relay.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;

use crate::{
    database::Database,
    error::{Error, ErrorKind, Result},
    history::record::{Action, Author},
};

/// The new stamp makes the leader notice.
const SET_PAUSED: &str = "update {schema}.relay_lease
    set paused_at = case when $1 then now() end, stamp = gen_random_uuid()
    where (paused_at is not null) <> $1 and {schema}.relay_commit_durably() is not null
    returning true";
const UNSETTLED: &str = "select exists (select from {schema}.relay_batch where bounds <> '{}'),
    exists (select from {schema}.relay_lease where expires_at > now()),
    exists (select from {schema}.relay_lease)";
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

pub(crate) async fn pause(database: &Database, author: &Author) -> Result<Paused> {
    let changed = set_paused(database, author, true).await?;
    let started = Instant::now();
    loop {
        let row = database.query_one(UNSETTLED, &[]).await?;
        let (unsettled, led): (bool, bool) = (row.get(0)?, row.get(1)?);
        if !row.get::<bool>(2)? {
            return Err(Error::new(
                ErrorKind::Schema,
                "cannot pause, since the table relay_lease was emptied: insert a row with DEFAULT VALUES",
            ));
        }
        if !unsettled || !led || started.elapsed() > SETTLE_TIMEOUT {
            let settled = !unsettled;
            return Ok(Paused { changed, settled });
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub(crate) async fn resume(database: &Database, author: &Author) -> Result<bool> {
    set_paused(database, author, false).await
}

async fn set_paused(database: &Database, author: &Author, paused: bool) -> Result<bool> {
    let action = Action::new(if paused { "pause" } else { "resume" }, json!({}));
    let set = async {
        let changed = database.query(SET_PAUSED, &[&paused]).await?;
        Ok(changed.len() as u64)
    };
    Ok(author.record(database, action, set).await? > 0)
}
