//! The subcommands of `failed`, which are the same for the outbox and for a consumer.

use std::time::SystemTime;

use anyhow::Result;
use oncebox_admin::{Choice, FailedFilter, FailureCause, Page};
use oncebox_core::IfSome;

use crate::cli::{
    arguments::{Why, not_blank, parse_time},
    output::{print, print_json, table, timestamp},
};

const CONDITIONS: [&str; 5] = ["topic", "key", "error", "since", "until"];

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// List what is held, oldest first
    List(List),
    /// Show one in full, payload included
    Show {
        /// Its id, as `list` prints it
        id: String,
    },
    /// Try again. The rest of the key follows in order
    Retry {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        why: Why,
    },
    /// Give up, and let the rest of the key go on. A copy is kept
    Discard {
        #[command(flatten)]
        target: Target,
        /// Why, for the record
        #[arg(long, value_parser = not_blank, required_unless_present = "dry_run")]
        reason: Option<String>,
    },
}

#[derive(clap::Args)]
struct Conditions {
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this key
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// Only errors that contain this, or a cause that `list --by-cause` prints
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// Only what failed at or after this: an RFC 3339 time, or an age such as 2h
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    since: Option<SystemTime>,
    /// Only what failed before this
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    until: Option<SystemTime>,
}

impl Conditions {
    fn filter(&self) -> FailedFilter {
        FailedFilter::default()
            .if_some(self.topic.as_ref(), FailedFilter::topic)
            .if_some(self.key.as_deref(), FailedFilter::key)
            .if_some(self.error.as_ref(), FailedFilter::error)
            .if_some(self.since, FailedFilter::since)
            .if_some(self.until, FailedFilter::until)
    }

    fn are_given(&self) -> bool {
        let texts = [&self.topic, &self.key, &self.error];
        texts.iter().any(|text| text.is_some()) || self.since.or(self.until).is_some()
    }
}

#[derive(clap::Args)]
pub(super) struct List {
    #[command(flatten)]
    conditions: Conditions,
    /// List what was discarded instead, newest first
    #[arg(long)]
    pub(super) discarded: bool,
    /// Count them by their error, in which # stands for a number or a UUID
    #[arg(long)]
    pub(super) by_cause: bool,
    /// The most to list
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: u32,
    /// Which page of that many to list
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    page: u32,
}

impl List {
    pub(super) fn filter(&self) -> FailedFilter {
        let filter = self.conditions.filter().discarded(self.discarded);
        filter.limit(self.limit).page(self.page)
    }

    /// Says on standard error if the limit left some out.
    pub(super) fn items<T>(&self, page: Page<T>) -> Vec<T> {
        let (limit, next) = (self.limit, u64::from(self.page) + 1);
        match (page.more, self.page) {
            (true, 1) => {
                eprintln!("Showing the first {limit}: raise --limit for more, or add --page 2.")
            }
            (true, _) => eprintln!("There are more on --page {next}."),
            (false, _) => {}
        }
        page.items
    }

    /// What to say of an empty list. `otherwise` would be untrue of a narrowed one.
    pub(super) fn print_empty(&self, otherwise: impl std::fmt::Display) -> Result<()> {
        match (self.page, self.conditions.are_given()) {
            (1, false) => print(otherwise),
            (1, true) => print("Nothing matches."),
            (page, _) => print(format_args!("Page {page} is empty.")),
        }
    }

    pub(super) fn print_causes(&self, page: Page<FailureCause>, json: bool) -> Result<()> {
        let causes = self.items(page);
        if json {
            return print_json(&causes);
        } else if causes.is_empty() {
            return self.print_empty("Nothing has failed.");
        }
        let rows = causes.into_iter().map(|cause| {
            [
                cause.count.to_string(),
                timestamp(cause.first),
                timestamp(cause.last),
                cause.topics.join(" "),
                cause.cause,
            ]
        });
        print(table(["COUNT", "FIRST", "LAST", "TOPICS", "CAUSE"], rows))
    }

    pub(super) fn last_column(&self) -> &'static str {
        if self.discarded { "REASON" } else { "ERROR" }
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(CONDITIONS).args(["ids", "all"]))]
pub(super) struct Target {
    /// Ids, as `list` prints them
    #[arg(value_name = "ID", conflicts_with_all = CONDITIONS)]
    ids: Vec<String>,
    #[command(flatten)]
    conditions: Conditions,
    /// Everything that has failed
    #[arg(long, conflicts_with_all = CONDITIONS, conflicts_with = "ids")]
    all: bool,
    /// Count what is selected, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
}

impl Target {
    pub(super) fn choice<Id>(&self, parse: fn(&str) -> Result<Id>) -> Result<Choice<Id>> {
        if self.ids.is_empty() {
            return Ok(Choice::Matching(self.conditions.filter()));
        }
        let ids = self.ids.iter().map(|id| parse(id));
        Ok(Choice::Ids(ids.collect::<Result<_>>()?))
    }
}
