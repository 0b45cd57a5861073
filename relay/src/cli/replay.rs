//! `oncebox replay`: stages kept events again.

use anyhow::Result;
use oncebox_admin::Action;

use super::{
    action::{How, Period, Place},
    connection::DatabaseArgs,
};

const EXAMPLES: &str = "\
The times are those at which the events were published. They go out in their first order, with their
ids and original times, behind those that are pending. An inbox that remembers an id skips it.

Examples:
  oncebox replay --topic order-paid --since 2h --dry-run
  oncebox replay --topic order-paid --key 42
  oncebox replay --since 2026-03-01T09:00:00Z --until 2026-03-01T09:30:00Z";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("filter").required(true).multiple(true).args(["topic", "key", "since", "until"]))]
pub(super) struct Args {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    how: How,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let filter = args.period.narrow(args.place.filter());
    (args.how)
        .run(&database.admin()?, Action::Replay, filter, args.json)
        .await
}
