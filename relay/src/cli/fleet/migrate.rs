//! `oncebox migrate --outboxes`.

use std::path::Path;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};

use crate::cli::{
    connection::DatabaseArgs,
    outboxes::OutboxesFile,
    output::{bar_of, print, printable},
    schema,
};

/// Few, since they may all be on one busy server.
const AT_ONCE: usize = 4;

pub(crate) async fn migrate(path: &Path, database: &DatabaseArgs) -> Result<()> {
    let outboxes = OutboxesFile::load(path)?.outboxes;
    let bar = bar_of("migrating", outboxes.len());
    let each = stream::iter(&outboxes).map(async |listed| {
        (
            &listed.name,
            schema::migrate(&database.under(&listed.entry)).await,
        )
    });
    let mut outcomes: Vec<_> = each
        .buffer_unordered(AT_ONCE)
        .inspect(|_| bar.inc(1))
        .collect()
        .await;
    drop(bar);

    outcomes.sort_by_key(|(name, outcome)| (outcome.is_ok(), *name));
    for (name, outcome) in &outcomes {
        match outcome {
            Ok(done) => print(format_args!("ok    {name}: {done}"))?,
            Err(error) => print(format_args!(
                "FAIL  {name}: {}",
                printable(error.to_string())
            ))?,
        }
    }
    let failures = outcomes
        .iter()
        .filter(|(_, outcome)| outcome.is_err())
        .count();
    ensure!(
        failures == 0,
        "{failures} of {} outboxes could not be migrated: mend those, and run this again",
        outcomes.len()
    );
    Ok(())
}
