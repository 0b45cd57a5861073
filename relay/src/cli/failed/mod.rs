//! `oncebox failed`, for the outbox or for a consumer.

mod action;
mod inbox;
mod outbox;

use anyhow::Result;

use self::action::Action;
use super::{connection::DatabaseArgs, output::hint_at_consumers};

const EXAMPLES: &str = "\
Examples:
  oncebox failed list
  oncebox failed show 0195a3c2-7b1e-7c44-9d0a-3f5e8b6a1c27
  oncebox failed retry --topic order-paid
  oncebox failed discard 0195a3c2-7b1e-7c44-9d0a-3f5e8b6a1c27 --reason 'test data'
  oncebox failed list --consumer billing
  oncebox failed retry 17 --consumer billing
  oncebox failed list --consumer billing --by-cause
  oncebox failed retry --consumer billing --error 'unknown currency' --since 2h --dry-run";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Act on the messages that this consumer has set aside, instead of on the outbox
    #[arg(long, global = true, value_name = "NAME")]
    consumer: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = match &args.action {
        Action::Retry { why, .. } => why.on(database.admin()?),
        _ => database.admin()?,
    };
    // Trouble with the database is told before trouble with an id.
    admin.connect().await?;
    hint_at_consumers(&admin, args.consumer.as_deref()).await;
    match args.consumer {
        Some(consumer) => inbox::run(args.action, args.json, &consumer, &admin).await,
        None => outbox::run(args.action, args.json, &admin).await,
    }
}
