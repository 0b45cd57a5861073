//! `oncebox pause` and `oncebox resume`.

use anyhow::Result;
use oncebox_admin::{Action, Filter};
use oncebox_core::IfSome;

use super::{action::How, connection::DatabaseArgs};

#[derive(clap::Args)]
pub(super) struct Args {
    /// This consumer's handlers, instead of the relay
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    how: How,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(action: Action, args: Args, database: &DatabaseArgs) -> Result<()> {
    let filter = Filter::default().if_some(args.consumer, Filter::consumer);
    (args.how)
        .run(&database.admin()?, action, filter, args.json)
        .await
}
