//! The subcommands of `failed`, which are the same for the outbox and for a consumer.

use anyhow::Result;
use oncebox_admin::{FailedFilter, Page, Selection};

use crate::cli::arguments::{not_blank, selection};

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
    Retry(Chosen),
    /// Give up, and let the rest of the key go on. A copy is kept
    Discard {
        #[command(flatten)]
        chosen: Chosen,
        /// Why, for the record
        #[arg(long, value_parser = not_blank)]
        reason: String,
    },
}

#[derive(clap::Args)]
pub(super) struct List {
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// List what was discarded instead, newest first
    #[arg(long)]
    pub(super) discarded: bool,
    /// The most to list
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: u32,
}

impl List {
    pub(super) fn filter(&self) -> FailedFilter {
        let filter = FailedFilter::default()
            .discarded(self.discarded)
            .limit(self.limit);
        self.topic.iter().fold(filter, FailedFilter::topic)
    }

    /// Says on standard error if the limit left some out.
    pub(super) fn items<T>(&self, page: Page<T>) -> Vec<T> {
        if page.more {
            eprintln!("Showing the first {}: raise --limit for more.", self.limit);
        }
        page.items
    }

    pub(super) fn last_column(&self) -> &'static str {
        if self.discarded { "REASON" } else { "ERROR" }
    }
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct Chosen {
    /// Ids, as `list` prints them
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Everything that failed on this topic
    #[arg(long)]
    topic: Option<String>,
}

impl Chosen {
    pub(super) fn selection<Id>(self, parse: fn(&str) -> Result<Id>) -> Result<Selection<Id>> {
        let ids = self.ids.iter().map(|id| parse(id)).collect::<Result<_>>()?;
        Ok(selection(ids, self.topic))
    }
}
