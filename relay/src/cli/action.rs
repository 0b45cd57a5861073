//! What the commands that act share: their conditions, their dry run, and the outcome.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use oncebox_admin::{Action, Admin, Filter, Outcome};
use oncebox_core::IfSome;

use super::{
    arguments::{Why, parse_time},
    output::{print, print_json, printable, progress, table},
};

#[derive(clap::Args)]
pub(super) struct Place {
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this key
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
}

impl Place {
    pub(super) fn filter(&self) -> Filter {
        let filter = Filter::default().if_some(self.topic.as_ref(), Filter::topic);
        filter.if_some(self.key.as_deref(), Filter::key)
    }
}

#[derive(clap::Args)]
pub(super) struct Period {
    /// Only from this time on: an RFC 3339 time, a date, or an age such as 2h
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    since: Option<SystemTime>,
    /// Only before this time
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    until: Option<SystemTime>,
}

impl Period {
    pub(super) fn narrow(&self, filter: Filter) -> Filter {
        (filter.if_some(self.since, Filter::since)).if_some(self.until, Filter::until)
    }
}

/// No ids on the command line mean that the conditions select.
pub(super) fn with_ids(filter: Filter, ids: &[impl ToString]) -> Filter {
    let ids = (!ids.is_empty()).then(|| ids.iter().map(ToString::to_string));
    filter.if_some(ids, Filter::ids)
}

/// For the `--reason` of an action that gives something up.
pub(super) fn required(reason: clap::Arg) -> clap::Arg {
    reason.required_unless_present("dry_run")
}

#[derive(clap::Args)]
pub(super) struct How {
    /// Show what is selected, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    why: Why,
}

impl How {
    pub(super) async fn act(
        &self,
        admin: &Admin,
        action: Action,
        filter: Filter,
    ) -> Result<Outcome> {
        let admin = self.why.on(admin.clone());
        Ok(admin.act(action, filter, progress("Working")).await?)
    }

    /// Fails if any of what was selected is left as it was.
    pub(super) async fn run(
        &self,
        admin: &Admin,
        action: Action,
        filter: Filter,
        json: bool,
    ) -> Result<()> {
        if self.dry_run {
            return dry_run(admin, action, filter, json).await;
        }
        let outcome = self.act(admin, action, filter).await?;
        match json {
            true => print_json(&outcome)?,
            false if outcome.missed == 0 => print(printable(&outcome.message))?,
            false => {}
        }
        ensure!(outcome.missed == 0, "{}", outcome.message);
        Ok(())
    }
}

async fn dry_run(admin: &Admin, action: Action, filter: Filter, json: bool) -> Result<()> {
    let plan = admin.plan(action, filter, progress("Reading")).await?;
    match (json, &plan.forecast) {
        (true, Some(forecast)) => return print_json(forecast),
        (true, None) => return print_json(&plan),
        (false, _) => {}
    }
    let (verb, what) = plan.what.split_at(1);
    print(printable(format!("Would {}{what}.", verb.to_lowercase())))?;
    if !plan.counted.first.is_empty() {
        let rows = plan.counted.first.into_iter();
        let rows = rows.map(|row| [row.id, row.topic, row.key.unwrap_or_default(), row.detail]);
        print(table(["ID", "TOPIC", "KEY", "DETAILS"], rows))?;
    }
    plan.notes
        .iter()
        .try_for_each(|note| print(printable(note)))
}
