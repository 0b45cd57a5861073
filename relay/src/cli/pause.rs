//! `oncebox pause` and `oncebox resume`.

use anyhow::Result;

use super::{arguments::Why, connection::DatabaseArgs, output::print};

#[derive(clap::Args)]
pub(super) struct Args {
    /// This consumer's handlers, instead of the relay
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    why: Why,
}

pub(super) async fn pause(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = args.why.on(database.admin()?);
    let (paused, unsettled) = match &args.consumer {
        None => (
            admin.pause().await?,
            "Paused, with a batch that may or may not be in Kafka. A running relay will find out which.",
        ),
        Some(consumer) => (
            admin.pause_consumer(consumer).await?,
            &*format!(
                "Paused, but not every partition's owner has confirmed it: see `{}`. \
                 An instance that lacks the grants does not pause.",
                admin.schema().command("consumers")
            ),
        ),
    };
    print(match (paused.settled, paused.changed) {
        (true, true) => "Paused.",
        (true, false) => "Already paused.",
        (false, _) => unsettled,
    })
}

pub(super) async fn resume(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = args.why.on(database.admin()?);
    let changed = match &args.consumer {
        None => admin.resume().await?,
        Some(consumer) => admin.resume_consumer(consumer).await?,
    };
    print(if changed { "Resumed." } else { "Not paused." })
}
