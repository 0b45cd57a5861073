//! `oncebox failed`, for the outbox or for a consumer.

use anyhow::Result;
use oncebox_admin::{Action, Admin, ErrorKind, Failure, FailureDetails, Filter, Page};
use oncebox_core::IfSome;

use super::{
    action::{How, Period, Place, required, with_ids},
    connection::DatabaseArgs,
    output::{
        cell, hint_at_consumers, print, print_contents, print_field, print_json, printable, table,
        timestamp,
    },
};

const EXAMPLES: &str = "\
Examples:
  oncebox failed list
  oncebox failed show 0195a3c2-7b1e-7c44-9d0a-3f5e8b6a1c27
  oncebox failed retry --topic order-paid
  oncebox failed discard 0195a3c2-7b1e-7c44-9d0a-3f5e8b6a1c27 --reason 'test data'
  oncebox failed list --consumer billing
  oncebox failed retry 17 --consumer billing
  oncebox failed list --consumer billing --by-cause
  oncebox failed retry --consumer billing --cause 'unknown currency USD' --since 2h --dry-run";

const CONDITIONS: [&str; 6] = ["topic", "key", "error", "cause", "since", "until"];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    /// Act on the messages that this consumer has set aside, instead of on the outbox
    #[arg(long, global = true, value_name = "NAME")]
    consumer: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List what is held, oldest first
    List(List),
    /// Show one in full, payload included
    Show {
        /// Its id, as `list` prints it
        id: String,
    },
    /// Try again. The rest of the key follows in order
    Retry(Change),
    /// Give up, and let the rest of the key go on. A copy is kept
    #[command(mut_arg("reason", required))]
    Discard(Change),
}

#[derive(clap::Args)]
struct Conditions {
    #[command(flatten)]
    place: Place,
    /// Only errors that contain this
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// Only this cause, exactly as `list --by-cause` prints it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    cause: Option<String>,
    #[command(flatten)]
    period: Period,
}

#[derive(clap::Args)]
struct List {
    #[command(flatten)]
    conditions: Conditions,
    /// List what was discarded instead, newest first
    #[arg(long)]
    discarded: bool,
    /// Count them by their error, in which # stands for a number or a UUID
    #[arg(long)]
    by_cause: bool,
    /// The most to list
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: u32,
    /// Which page of that many to list
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    page: u32,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(CONDITIONS).args(["ids", "all"]))]
struct Change {
    /// Ids, as `list` prints them
    #[arg(value_name = "ID", conflicts_with_all = CONDITIONS)]
    ids: Vec<String>,
    #[command(flatten)]
    conditions: Conditions,
    /// Everything that has failed
    #[arg(long, conflicts_with_all = CONDITIONS, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    how: How,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = database.admin()?;
    // Trouble with the database is told before trouble with an id.
    admin.connect().await?;
    hint_at_consumers(&admin, args.consumer.as_deref()).await;
    // Here only a flag or an id can be invalid, which has an exit code of its own.
    let is_invalid = |error: &oncebox_admin::Error| error.kind() == ErrorKind::Invalid;
    match args.run(&admin).await {
        Err(error) if error.downcast_ref().is_some_and(is_invalid) => {
            Err(crate::Error::settings(error.to_string()).into())
        }
        outcome => outcome,
    }
}

impl Args {
    async fn run(&self, admin: &Admin) -> Result<()> {
        let (action, change) = match &self.command {
            Command::List(list) => return self.list(admin, list).await,
            Command::Show { id } => {
                let details = admin.failure(self.consumer.as_deref(), id).await?;
                return if self.json {
                    print_json(&details)
                } else {
                    print_details(&details)
                };
            }
            Command::Retry(change) => (Action::Retry, change),
            Command::Discard(change) => (Action::Discard, change),
        };
        let filter = with_ids(self.filter(&change.conditions), &change.ids).all(change.all);
        change.how.run(admin, action, filter, self.json).await
    }

    fn filter(&self, conditions: &Conditions) -> Filter {
        (conditions.period.narrow(conditions.place.filter()))
            .if_some(self.consumer.as_ref(), Filter::consumer)
            .if_some(conditions.error.as_ref(), Filter::error)
            .if_some(conditions.cause.as_ref(), Filter::cause)
    }

    async fn list(&self, admin: &Admin, list: &List) -> Result<()> {
        let filter = self.filter(&list.conditions).discarded(list.discarded);
        let filter = filter.limit(list.limit).page(list.page);
        let nothing = match (&self.consumer, list.discarded) {
            _ if list.page > 1 => format!("Page {} is empty.", list.page),
            _ if filter.is_narrowed() => "Nothing matches.".into(),
            (Some(name), true) => format!("Nothing of consumer {name:?} is discarded."),
            (Some(name), false) => format!("Nothing of consumer {name:?} is set aside."),
            (None, true) => "No event has been discarded.".into(),
            (None, false) => "The relay holds nothing.".into(),
        };
        if list.by_cause {
            self.print(
                admin.failure_causes(filter).await?,
                list,
                nothing,
                |causes| {
                    let rows = causes.into_iter().map(|cause| {
                        let [first, last] = [cause.first, cause.last].map(timestamp);
                        [
                            cause.count.to_string(),
                            first,
                            last,
                            cause.topics.join(" "),
                            cause.cause,
                        ]
                    });
                    table(["COUNT", "FIRST", "LAST", "TOPICS", "CAUSE"], rows)
                },
            )?;
        } else {
            let last = if list.discarded { "REASON" } else { "ERROR" };
            self.print(admin.failures(filter).await?, list, nothing, |failures| {
                let rows = failures.into_iter().map(cells);
                match self.consumer {
                    Some(_) => table(
                        ["ID", "STATE", "TOPIC", "KEY", "SINCE", "WAITING", last],
                        rows,
                    ),
                    None => {
                        let rows = rows
                            .map(|[id, _, topic, key, since, _, why]| [id, topic, key, since, why]);
                        table(["ID", "TOPIC", "KEY", "SINCE", last], rows)
                    }
                }
            })?;
        }
        if self.consumer.is_none() && !self.json {
            // Only a hint, and a relay's role may not read the inbox.
            for name in admin.consumers_with_failures().await.unwrap_or_default() {
                let command = (admin.schema())
                    .command(&format!("failed list --consumer {}", printable(name)));
                print(format_args!(
                    "A consumer has set messages aside: see `{command}`."
                ))?;
            }
        }
        Ok(())
    }

    fn print<T: serde::Serialize>(
        &self,
        page: Page<T>,
        list: &List,
        nothing: String,
        render: impl FnOnce(Vec<T>) -> String,
    ) -> Result<()> {
        match (page.more, list.page) {
            (true, 1) => eprintln!(
                "Showing the first {}: raise --limit for more, or add --page 2.",
                list.limit
            ),
            (true, this) => eprintln!("There are more on --page {}.", u64::from(this) + 1),
            (false, _) => {}
        }
        match (self.json, page.items.is_empty()) {
            (true, _) => print_json(&page.items),
            (false, true) => print(nothing),
            (false, false) => print(render(page.items)),
        }
    }
}

fn cells(failure: Failure) -> [String; 7] {
    let (id, key) = match failure.id {
        Some(id) => (id.to_string(), cell(failure.key.as_deref())),
        None => ("(whole topic)".into(), "(all)".into()),
    };
    let waiting = failure.message.map_or(0, |message| message.waiting);
    let (state, since) = (failure.state.as_str().into(), timestamp(failure.since));
    let why = failure.reason.unwrap_or(failure.error);
    [
        id,
        state,
        failure.topic,
        key,
        since,
        waiting.to_string(),
        why,
    ]
}

fn print_details(details: &FailureDetails) -> Result<()> {
    let failure = &details.summary;
    print_field("state", failure.state.as_str())?;
    print_field("error", &failure.error)?;
    for (name, value) in details.facts() {
        print_field(name, &printable(value))?;
    }
    if let (Some(message), None) = (&failure.message, &failure.reason) {
        print_field("waiting", &message.waiting.to_string())?;
    }
    print_contents(&details.contents)
}
