//! `oncebox pause` and `oncebox resume`.

use anyhow::Result;

use super::{connection::DatabaseArgs, output::print};

pub(super) async fn pause(database: &DatabaseArgs) -> Result<()> {
    let paused = database.admin()?.pause().await?;
    print(match (paused.settled, paused.changed) {
        (true, true) => "Paused.",
        (true, false) => "Already paused.",
        (false, _) => {
            "Paused, with a batch that may or may not be in Kafka. A running relay will find out which."
        }
    })
}

pub(super) async fn resume(database: &DatabaseArgs) -> Result<()> {
    let changed = database.admin()?.resume().await?;
    print(if changed { "Resumed." } else { "Not paused." })
}
