//! `oncebox history`.

use std::time::SystemTime;

use anyhow::Result;
use oncebox_admin::{Filter, HistoryEntry};
use oncebox_core::IfSome;
use serde_json::Value;

use super::{
    arguments::parse_time,
    connection::DatabaseArgs,
    output::{cell, hint_at_consumers, print, print_json, table, timestamp},
};

const EXAMPLES: &str = "\
The actor is what --actor or ONCEBOX_ACTOR said, or else USER@HOST. Postgres vouches only for the role.
--json has the rows that each action was aimed at, and its outcome in words.

Examples:
  oncebox history
  oncebox history --consumer billing --since 2h --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Only what was aimed at this consumer
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// Only what began at or after this: an RFC 3339 time, a date, or an age such as 2h
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    since: Option<SystemTime>,
    /// The most to list, newest first
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = database.admin()?;
    let filter = Filter::default()
        .limit(args.limit)
        .if_some(args.since, Filter::since)
        .if_some(args.consumer.as_ref(), Filter::consumer);
    let page = admin.history(filter).await?;
    hint_at_consumers(&admin, args.consumer.as_deref()).await;
    if page.more {
        eprintln!("Showing the last {}: raise --limit for more.", args.limit);
    }
    if args.json {
        return print_json(&page.items);
    } else if page.items.is_empty() {
        return print("No action is on record.");
    }
    let header = [
        "TIME",
        "ACTOR",
        "ROLE",
        "ACTION",
        "CONSUMER",
        "SELECTION",
        "COUNT",
        "REASON",
    ];
    print(table(header, page.items.into_iter().map(cells)))
}

fn cells(entry: HistoryEntry) -> [String; 8] {
    let condition = |(name, value): (&String, &Value)| match value {
        Value::Bool(_) => name.clone(),
        Value::String(text) => format!("{name}={text}"),
        other => format!("{name}={}", cell(Some(other.to_string().as_bytes()))),
    };
    let conditions = entry.selection.as_object().into_iter().flatten();
    let mut selection: Vec<_> = conditions.map(condition).collect();
    if entry.action == "reprocess" {
        selection.push(format!("(rerun {})", entry.id));
    }
    if let Some(counted) = &entry.counted
        && let Some(row) = counted.first.first()
    {
        let (key, detail) = (
            row.key.as_deref().unwrap_or("no key"),
            cell(Some(row.detail.as_bytes())),
        );
        let (all, in_doubt) = (counted.count, counted.in_doubt);
        let in_doubt = if in_doubt > 0 {
            format!(", {in_doubt} in doubt")
        } else {
            String::new()
        };
        selection.push(format!(
            "(first of {all}{in_doubt}: {}, {}, {detail})",
            row.topic,
            cell(Some(key.as_bytes()))
        ));
    }
    let state = match (entry.outcome, entry.finished) {
        (Some(state), _) => format!(", {}", state.as_str().replace('_', " ")),
        (None, true) => String::new(),
        (None, false) => ", unfinished".to_owned(),
    };
    [
        timestamp(entry.at),
        entry.actor.unwrap_or_default(),
        entry.role,
        entry.action,
        entry.consumer.unwrap_or_default(),
        selection.join(" "),
        format!("{}{state}", entry.count),
        entry.reason.unwrap_or_default(),
    ]
}
