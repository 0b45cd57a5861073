//! `oncebox status`.

use std::{
    io::{IsTerminal, stdout},
    time::Duration,
};

use anyhow::Result;
use oncebox_admin::{Schema, Status, TimerStatus};

use super::{
    connection::DatabaseArgs,
    output::{age, count, print, print_json, printable, table},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[2J\x1b[H";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  oncebox status --watch\n  oncebox status --json | jq .pending"
)]
pub(super) struct Args {
    /// Print JSON, one line for each look
    #[arg(long)]
    json: bool,
    /// Look again every two seconds
    #[arg(long)]
    watch: bool,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = database.admin()?;
    show(
        args,
        async || Ok(admin.status().await?),
        |status| render(status, &database.schema),
    )
    .await
}

/// Prints what `look` finds, once or again and again.
pub(super) async fn show<T: serde::Serialize>(
    args: Args,
    look: impl AsyncFn() -> Result<T>,
    render: impl Fn(&T) -> String,
) -> Result<()> {
    loop {
        let status = look().await?;
        if args.json {
            print_json(&status)?;
        } else {
            let clear = if args.watch && stdout().is_terminal() {
                CLEAR_SCREEN
            } else {
                ""
            };
            print(format_args!("{clear}{}", render(&status)))?;
        }
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

fn render(status: &Status, schema: &Schema) -> String {
    let Status {
        relay,
        pending,
        held_keys,
        timers,
        consumers,
        gaps,
        oldest_transaction,
        ..
    } = status;
    let mut text = String::new();
    let mut line = |name: &str, value: &str| text += &format!("{name:<19} {}\n", printable(value));
    let no_leader = format!("none: start `{}`", schema.command("relay"));
    line("Leader", relay.leader.as_ref().unwrap_or(&no_leader));
    if let Some(problem) = &relay.problem {
        line("Problem", problem);
    }
    if let Some(since) = relay.paused_seconds.map(age) {
        let resume = schema.command("resume");
        line("Paused", &format!("for {since}: `{resume}` ends that"));
    }

    let is_estimate = pending.iter().any(|topic| topic.estimated);
    let about = if is_estimate { "about " } else { "" };
    let events: i64 = pending.iter().map(|topic| topic.events).sum();
    line("Pending", &format!("{about}{}", count(events, "event")));
    let held_topics = pending.iter().filter(|topic| topic.held.is_some()).count();
    let held = match (*held_keys, held_topics) {
        (0, 0) => "nothing".to_owned(),
        (keys, topics) => format!(
            "{} and {}: see `{}`",
            count(keys, "key"),
            count(topics, "topic"),
            schema.command("failed list")
        ),
    };
    line("Held", &held);
    if timers.waiting > 0 {
        line("Timers", &describe_timers(timers, schema));
    }
    let oldest = match oldest_transaction {
        Some(open) => {
            let unseen = "of an age that this role may not see".to_owned();
            format!("{} ({})", open.seconds.map_or(unseen, age), open.who)
        }
        None => "none open".to_owned(),
    };
    line("Oldest transaction", &oldest);

    if !pending.is_empty() {
        let rows = pending.iter().map(|topic| {
            let events = format!("{}{}", if topic.estimated { "~" } else { "" }, topic.events);
            [
                topic.topic.clone(),
                events,
                topic.oldest_seconds.map(age).unwrap_or_default(),
                topic.held.clone().unwrap_or_default(),
            ]
        });
        text += &format!(
            "\n{}\n",
            table(["TOPIC", "PENDING", "OLDEST", "HELD"], rows)
        );
    }
    if !consumers.is_empty() {
        text += &format!("\n{}", super::consumers::render(consumers, schema));
    }
    if gaps.count > 0 {
        text += &format!("\n{}", super::gaps::render(gaps, schema));
    }
    text
}

fn describe_timers(timers: &TimerStatus, schema: &Schema) -> String {
    let about = if timers.estimated { "about " } else { "" };
    let waiting = format!("{about}{} waiting", timers.waiting);
    match timers.overdue_seconds {
        None => waiting,
        Some(seconds) => format!(
            "{waiting}, {} overdue by up to {}: see `{}`",
            timers.overdue,
            age(seconds),
            schema.command("timers list --overdue")
        ),
    }
}
