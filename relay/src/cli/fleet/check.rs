//! `oncebox check --outboxes`.

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use oncebox_admin::{Check, CheckReport, Verdict};
use oncebox_connect::kafka::{self, Cluster, FleetTopic};
use serde::Serialize;

use super::follow::NO_OUTBOX;
use crate::{
    Error,
    cli::{
        check::{self, Args},
        connection::DatabaseArgs,
        outboxes::{Listed, OutboxesFile},
        output::{bar_of, print, print_json, printable},
        schema::Job,
    },
    config::{Config, DEFAULT_TIMEOUT},
    store::Store,
};

/// Each makes several Kafka clients.
const AT_ONCE: usize = 8;

#[derive(Serialize)]
struct FleetReport<'a> {
    fleet: &'a str,
    /// What is wrong with the file as a whole, or with the fleet's own topic.
    problem: Option<String>,
    outboxes: Vec<OutboxReport<'a>>,
}

#[derive(Serialize)]
struct OutboxReport<'a> {
    name: &'a str,
    /// What is wrong with its entry in the file.
    problem: Option<String>,
    checks: CheckReport,
    #[serde(skip)]
    place: Option<String>,
}

pub(crate) async fn check(path: &Path, args: Args, database: &DatabaseArgs) -> Result<()> {
    let file = OutboxesFile::load(path)?;
    let problem = match args.access.contains(&Job::Relay) {
        _ if file.outboxes.is_empty() => Some(NO_OUTBOX.to_owned()),
        true => check_topic(&file, &args, database)
            .await
            .err()
            .map(|error| error.to_string()),
        false => None,
    };
    let bar = bar_of("checking", file.outboxes.len());
    let each = stream::iter(&file.outboxes).map(|listed| check_outbox(listed, &args, database));
    let mut outboxes: Vec<_> = each
        .buffered(AT_ONCE)
        .inspect(|_| bar.inc(1))
        .collect()
        .await;
    drop(bar);

    let mut places = HashMap::new();
    for outbox in &mut outboxes {
        let first = outbox
            .place
            .take()
            .map(|place| *places.entry(place).or_insert(outbox.name));
        if let Some(first) = first.filter(|first| *first != outbox.name) {
            outbox.problem = Some(format!(
                "it leads to the same outbox as the entry {first:?}: remove one of them"
            ));
        }
    }
    outboxes.sort_by_key(|outbox| (outbox.failures() == 0, outbox.is_clean(), outbox.name));
    let failures =
        usize::from(problem.is_some()) + outboxes.iter().map(OutboxReport::failures).sum::<usize>();
    let report = FleetReport {
        fleet: &file.fleet,
        problem,
        outboxes,
    };
    match args.json {
        true => print_json(&report)?,
        false => print(render(&report))?,
    }
    check::conclude(failures)
}

async fn check_topic(file: &OutboxesFile, args: &Args, database: &DatabaseArgs) -> Result<()> {
    let topic = FleetTopic::new(&file.fleet);
    let kafka = database
        .under(&file.defaults)
        .kafka(&args.publishing.kafka)?;
    crate::FleetBuilder::from_parts(file.fleet.clone(), kafka.clone())
        .build()
        .map(drop)?;
    let rehearse = move || topic.ensure(&Cluster::connect(&kafka, DEFAULT_TIMEOUT)?, true);
    Ok(tokio::task::spawn_blocking(rehearse).await??)
}

async fn check_outbox<'a>(
    listed: &'a Listed,
    args: &Args,
    database: &DatabaseArgs,
) -> OutboxReport<'a> {
    let database = database.under(&listed.entry);
    // A failure to connect is among the checks.
    let (checks, place) = tokio::join!(check::check(args, &database), place(&database));
    OutboxReport {
        name: &listed.name,
        problem: checks.as_ref().err().map(ToString::to_string),
        checks: checks.unwrap_or_default(),
        place: place.ok(),
    }
}

async fn place(database: &DatabaseArgs) -> Result<String, Error> {
    let config = Config {
        schema: database.schema.clone(),
        ..Config::new(database.target()?, kafka::Settings::default())
    };
    Store::connect(&Arc::new(config)).await?.place().await
}

impl OutboxReport<'_> {
    fn failures(&self) -> usize {
        usize::from(self.problem.is_some()) + self.checks.failures().count()
    }

    fn is_clean(&self) -> bool {
        self.problem.is_none() && self.findings().next().is_none()
    }

    /// The checks that warned or failed.
    fn findings(&self) -> impl Iterator<Item = &Check> {
        let checks = self.checks.checks.iter();
        checks.filter(|check| check.verdict != Verdict::Ok)
    }
}

/// Of each outbox, only what is not well.
fn render(report: &FleetReport) -> String {
    let failure = |what: &str, problem: &String| format!("FAIL  {what:<13} {}", printable(problem));
    let mut lines = Vec::new();
    if let Some(problem) = &report.problem {
        lines.push(failure("fleet", problem));
    }
    for outbox in &report.outboxes {
        let ok = if outbox.is_clean() { " ok" } else { "" };
        lines.push(format!("{}:{ok}", outbox.name));
        if let Some(problem) = &outbox.problem {
            lines.push(format!("  {}", failure("entry", problem)));
        }
        for finding in outbox.findings() {
            lines.push(format!("  {}", check::render(finding)));
        }
    }
    lines.join("\n")
}
