//! `oncebox timers`.

use anyhow::Result;
use oncebox_admin::{Action, Filter, Page, ScheduledTimer, TimerDetails};
use oncebox_core::IfSome;

use super::{
    action::{How, Place, with_ids},
    connection::DatabaseArgs,
    output::{age, cell, print, print_contents, print_field, print_json, table, timestamp, whole},
};

const CONDITIONS: [&str; 4] = ["topic", "key", "name", "overdue"];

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
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List timers in the order in which they fire
    List {
        #[command(flatten)]
        conditions: Conditions,
        /// The most to list
        #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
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
struct Conditions {
    #[command(flatten)]
    place: Place,
    /// Only names that start with this
    #[arg(long, value_name = "PREFIX", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Only those that have been due for more than five seconds
    #[arg(long)]
    overdue: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(CONDITIONS).arg("timers"))]
struct Change {
    /// Names of timers, or their events' ids
    #[arg(value_name = "TIMER", conflicts_with_all = CONDITIONS)]
    timers: Vec<String>,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    how: How,
}

impl Conditions {
    fn filter(self) -> Filter {
        (self.place.filter().overdue(self.overdue)).if_some(self.name, Filter::name_prefix)
    }
}

pub(super) async fn run(Args { command, json }: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = database.admin()?;
    let timers = admin.timers();
    let (action, change) = match command {
        Command::List { conditions, limit } => {
            return print_list(timers.list(conditions.filter().limit(limit)).await?, json);
        }
        Command::Show { timer } if json => return print_json(&timers.show(&timer).await?),
        Command::Show { timer } => return print_details(timers.show(&timer).await?),
        Command::Cancel(change) => (Action::CancelTimers, change),
        Command::Fire(change) => (Action::FireTimers, change),
    };
    let filter = with_ids(change.conditions.filter(), &change.timers);
    change.how.run(&admin, action, filter, json).await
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
    if let Some(partition) = details.partition {
        print_field("partition", &partition.to_string())?;
    }
    print_contents(&details.contents)
}

fn due(timer: &ScheduledTimer) -> String {
    let (time, distance) = (timestamp(timer.due_at), age(timer.due_in_seconds.abs()));
    match timer.due_in_seconds < 0.0 {
        true => format!("{time} ({distance} ago)"),
        false => format!("{time} (in {distance})"),
    }
}
