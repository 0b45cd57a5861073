//! `oncebox replay`: stages kept events again.

use std::time::SystemTime;

use anyhow::Result;
use oncebox_admin::ReplayFilter;
use oncebox_core::IfSome;

use super::{
    arguments::{Why, parse_time},
    connection::DatabaseArgs,
    output::{count, print, progress, table},
};

const EXAMPLES: &str = "\
Events go out in their first order, with their ids and original times, behind those that are pending.
An inbox that remembers an id skips it.

Examples:
  oncebox replay --topic order-paid --since 2h --dry-run
  oncebox replay --topic order-paid --key 42
  oncebox replay --since 2026-03-01T09:00:00Z --until 2026-03-01T09:30:00Z";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("filter").required(true).multiple(true).args(["topic", "key", "since", "until"]))]
pub(super) struct Args {
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this key
    #[arg(long)]
    key: Option<String>,
    /// Only events published at or after this: an RFC 3339 time, or an age such as 2h
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    since: Option<SystemTime>,
    /// Only events published before this
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    until: Option<SystemTime>,
    /// Count what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    why: Why,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let filter = ReplayFilter::default()
        .if_some(args.topic, ReplayFilter::topic)
        .if_some(args.key, ReplayFilter::key)
        .if_some(args.since, ReplayFilter::since)
        .if_some(args.until, ReplayFilter::until);
    let admin = args.why.on(database.admin()?);
    let plan = admin.plan_replay(filter).await?;
    let rows = plan
        .topics()
        .map(|(topic, events)| [topic.to_owned(), events.to_string()]);
    print(table(["TOPIC", "EVENTS"], rows))?;
    if args.dry_run {
        return print(format_args!(
            "Would replay {}.",
            count(plan.events(), "event")
        ));
    }
    let staged = admin.replay(&plan, progress("Replaying")).await?;
    print(format_args!(
        "Staged {} again. The relay will publish them.",
        count(staged, "event")
    ))
}
