//! `oncebox pause` and `oncebox resume`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio_postgres::types::Type;

use super::{
    connection::{Database, DatabaseArgs},
    output::print,
};

/// The new stamp makes the leader notice.
const SET_PAUSED: &str = "update {schema}.relay_lease
    set paused_at = case when $1 then now() end, stamp = gen_random_uuid()
    where (paused_at is not null) <> $1 and {schema}.relay_commit_durably() is not null
    returning true";
const UNSETTLED: &str = "select exists (select from {schema}.relay_batch),
    exists (select from {schema}.relay_lease where expires_at > now()),
    exists (select from {schema}.relay_lease)";
const SETTLE_PATIENCE: Duration = Duration::from_secs(30);

/// Returns once nothing more can reach Kafka, or says that something still might.
pub(super) async fn pause(database: &DatabaseArgs) -> Result<()> {
    let database = database.connect().await?;
    let changed = set_paused(&database, true).await?;
    let started = Instant::now();
    loop {
        let row = database.query_one(UNSETTLED, &[]).await?;
        let (unsettled, led): (bool, bool) = (row.try_get(0)?, row.try_get(1)?);
        ensure!(
            row.try_get::<_, bool>(2)?,
            "cannot pause, since the table relay_lease was emptied: insert a row with DEFAULT VALUES"
        );
        if !unsettled {
            return print(if changed {
                "Paused."
            } else {
                "Already paused."
            });
        }
        if !led || started.elapsed() > SETTLE_PATIENCE {
            return print(
                "Paused, with a batch that may or may not be in Kafka. A running relay will find out which.",
            );
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub(super) async fn resume(database: &DatabaseArgs) -> Result<()> {
    let changed = set_paused(&database.connect().await?, false).await?;
    print(if changed { "Resumed." } else { "Not paused." })
}

async fn set_paused(database: &Database, paused: bool) -> Result<bool> {
    Ok(!database
        .query(SET_PAUSED, &[(&paused, Type::BOOL)])
        .await?
        .is_empty())
}
