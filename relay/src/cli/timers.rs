//! `oncebox timers`.

use anyhow::{Result, ensure};
use oncebox_admin::{ChangedTimers, Page, ScheduledTimer, Selection, TimerDetails, TimerFilter};
use oncebox_core::IfSome;

use super::{
    arguments::Why,
    connection::DatabaseArgs,
    output::{
        age, cell, count, print, print_contents, print_field, print_json, print_outcome, progress,
        table, timestamp, whole,
    },
};

const EXAMPLES: &str = "\
Examples:
  oncebox timers list --name pay/
  oncebox timers list --overdue
  oncebox timers show pay/42
  oncebox timers fire pay/42
  oncebox timers cancel --topic order-timeout";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List timers in the order in which they fire
    List(List),
    /// Show one timer, with its headers and payload
    Show {
        /// Its name, or its event's id
        timer: String,
    },
    /// Delete timers, so that they are never published
    Cancel(Change),
    /// Have timers published now, before their time
    Fire(Change),
}

#[derive(clap::Args)]
struct List {
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this key
    #[arg(long)]
    key: Option<String>,
    /// Only names that start with this
    #[arg(long, value_name = "PREFIX")]
    name: Option<String>,
    /// Only those that have been due for more than five seconds
    #[arg(long)]
    overdue: bool,
    /// The most to list
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

#[derive(clap::Args)]
struct Change {
    #[command(flatten)]
    chosen: Chosen,
    #[command(flatten)]
    why: Why,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Chosen {
    /// Names of timers, or their events' ids
    #[arg(value_name = "TIMER")]
    timers: Vec<String>,
    /// Every timer for this topic
    #[arg(long)]
    topic: Option<String>,
}

impl List {
    fn filter(self) -> TimerFilter {
        TimerFilter::default()
            .overdue(self.overdue)
            .limit(self.limit)
            .if_some(self.topic, TimerFilter::topic)
            .if_some(self.key, TimerFilter::key)
            .if_some(self.name, TimerFilter::name_prefix)
    }
}

impl Chosen {
    fn selection(self) -> Selection<String> {
        self.topic
            .map_or(Selection::Ids(self.timers), Selection::Topic)
    }
}

pub(super) async fn run(Args { action, json }: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = match &action {
        Action::Cancel(change) | Action::Fire(change) => change.why.on(database.admin()?),
        _ => database.admin()?,
    };
    let timers = admin.timers();
    match action {
        Action::List(list) => print_list(timers.list(list.filter()).await?, json),
        Action::Show { timer } if json => print_json(&timers.show(&timer).await?),
        Action::Show { timer } => print_details(timers.show(&timer).await?),
        Action::Cancel(Change { chosen, .. }) => {
            let chosen = timers.choose(chosen.selection()).await?;
            print_changed(
                timers.cancel(&chosen, progress("Cancelling")).await?,
                "Cancelled",
                json,
            )
        }
        Action::Fire(Change { chosen, .. }) => {
            let chosen = timers.choose(chosen.selection()).await?;
            print_changed(
                timers.fire(&chosen, progress("Firing")).await?,
                "Fired",
                json,
            )
        }
    }
}

fn print_list(page: Page<ScheduledTimer>, json: bool) -> Result<()> {
    if page.more {
        eprintln!("There are more: raise --limit, or narrow the list.");
    }
    if json {
        return print_json(&page.items);
    } else if page.items.is_empty() {
        return print("No such timer waits.");
    }
    let rows = page.items.iter().map(|timer| {
        [
            timer.id.to_string(),
            timer.name.clone().unwrap_or_default(),
            timer.topic.clone(),
            cell(timer.key.as_deref()),
            due(timer),
        ]
    });
    print(table(["ID", "NAME", "TOPIC", "KEY", "DUE"], rows))
}

fn print_details(details: TimerDetails) -> Result<()> {
    let timer = &details.summary;
    print_field("id", &timer.id.to_string())?;
    print_field("name", &whole(timer.name.as_ref().map(String::as_bytes)))?;
    print_field("due", &due(timer))?;
    print_field("scheduled", &timestamp(timer.scheduled_at))?;
    print_field("topic", &timer.topic)?;
    print_field("key", &whole(timer.key.as_deref()))?;
    print_contents(details.partition, &details.contents)
}

fn print_changed(changed: ChangedTimers, verb: &str, json: bool) -> Result<()> {
    let text = format!("{verb} {}.", count(changed.timers, "timer"));
    print_outcome(json, &changed, text)?;
    ensure!(
        changed.missed == 0,
        "missed {} that an open transaction had locked, or that had just fired or been replaced: \
         run the command again",
        count(changed.missed, "timer")
    );
    Ok(())
}

fn due(timer: &ScheduledTimer) -> String {
    let (time, distance) = (timestamp(timer.due_at), age(timer.due_in_seconds.abs()));
    match timer.due_in_seconds < 0.0 {
        true => format!("{time} ({distance} ago)"),
        false => format!("{time} (in {distance})"),
    }
}
