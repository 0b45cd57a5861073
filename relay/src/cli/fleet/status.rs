//! `oncebox status --outboxes`, and the same list for the console.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use oncebox_admin::{
    Admin,
    console::{FleetStatus, Listing},
};
use tokio::sync::watch;

use super::follow::follow;
use crate::cli::{
    connection::DatabaseArgs,
    kafka_args::KafkaArgs,
    outboxes::OutboxesFile,
    output::table,
    status::{Args, show},
};

pub(crate) async fn status(path: &Path, args: Args, database: &DatabaseArgs) -> Result<()> {
    let listing = listing(&OutboxesFile::load(path)?, database, DatabaseArgs::admin);
    show(args, async || Ok(FleetStatus::read(&listing).await), render).await
}

/// It changes with the file, and with the files of secrets.
pub(crate) fn admins(
    path: &Path,
    database: &DatabaseArgs,
    kafka: &KafkaArgs,
) -> Result<watch::Receiver<Arc<Listing>>> {
    let (database, kafka, mut last) = (database.clone(), kafka.clone(), None);
    let (sender, receiver) = watch::channel(Arc::default());
    follow(path, OutboxesFile::load(path)?, move |file| {
        let entries = file.outboxes.iter().map(|listed| {
            (
                listed.entry.clone(),
                database.under(&listed.entry).file_contents(&kafka),
            )
        });
        let now = Some(entries.collect::<Vec<_>>());
        if now != last {
            last = now;
            sender.send_replace(Arc::new(listing(file, &database, |database| {
                database.admin_with_any(&kafka)
            })));
        }
        Ok(())
    })?;
    Ok(receiver)
}

fn listing(
    file: &OutboxesFile,
    database: &DatabaseArgs,
    admin: impl Fn(&DatabaseArgs) -> Result<Admin>,
) -> Listing {
    let outboxes = file.outboxes.iter().map(|listed| {
        (
            listed.name.clone(),
            admin(&database.under(&listed.entry)).map_err(|error| error.to_string()),
        )
    });
    Listing {
        fleet: file.fleet.clone(),
        outboxes: outboxes.collect(),
    }
}

fn render(fleet: &FleetStatus) -> String {
    let rows = fleet.outboxes.iter().map(|outbox| {
        [
            outbox.name.clone(),
            outbox.state.to_owned(),
            outbox
                .pending()
                .map(|events| events.to_string())
                .unwrap_or_default(),
            outbox.leader().unwrap_or_default().to_owned(),
            outbox.problem.clone().unwrap_or_default(),
        ]
    });
    format!(
        "{}\n\n{}",
        fleet.summary(),
        table(["OUTBOX", "STATE", "PENDING", "LEADER", "PROBLEM"], rows)
    )
}
