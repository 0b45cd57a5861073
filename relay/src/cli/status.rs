//! `oncebox status`.

use std::{
    io::{IsTerminal, stdout},
    time::Duration,
};

use anyhow::Result;
use oncebox_admin::{Schema, Status};

use super::{
    connection::DatabaseArgs,
    consumers, gaps,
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
        timers,
        ..
    } = status;
    let mut text = match &status.problems[..] {
        [] => "All is well.\n\n".to_owned(),
        problems => consumers::render_problems(problems) + "\n",
    };
    let mut line = |name: &str, value: &str| text += &format!("{name:<19} {}\n", printable(value));
    let about = |is_estimate| if is_estimate { "about " } else { "" };
    line("Leader", relay.leader.as_deref().unwrap_or("none"));
    let (events, is_estimate) = status.backlog();
    line(
        "Pending",
        &format!("{}{}", about(is_estimate), count(events, "event")),
    );
    if timers.waiting > 0 {
        line(
            "Timers",
            &format!("{}{} waiting", about(timers.estimated), timers.waiting),
        );
    }
    let oldest = match &status.oldest_transaction {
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
    if !status.consumers.is_empty() {
        text += &format!("\n{}", consumers::render(&status.consumers, schema));
    }
    if status.gaps.count > 0 {
        text += &format!("\n{}", gaps::render(&status.gaps, schema));
    }
    text
}
