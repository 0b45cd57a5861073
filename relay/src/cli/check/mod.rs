//! `oncebox check`: tries what a relay or a service will need, and changes nothing.

mod grants;
mod kafka;
mod postgres;
mod replicas;
mod transactions;

use std::fmt::Display;

use anyhow::Result;
use serde::Serialize;

use super::{
    connection::DatabaseArgs,
    output::{Findings, count, print, print_json, printable},
    relay::PublishingArgs,
    schema::Job,
    status,
};

const EXAMPLES: &str = "\
Run it with the relay's own flags and environment. It never disturbs a running relay, of this
database or of another.

Examples:
  oncebox check --topic order-paid
  oncebox check --access outbox,inbox --database-url \"$SERVICE_DATABASE_URL\"
  oncebox check --access outbox,inbox --role shop_service";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The jobs to check for. Kafka is checked for the relay
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "relay",
        value_name = "JOB"
    )]
    access: Vec<Job>,
    /// Check this role's grants instead of the connection's own
    #[arg(long)]
    role: Option<String>,
    /// Check this topic, as well as those with pending events
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    publishing: PublishingArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Line {
    check: &'static str,
    verdict: Verdict,
    message: String,
}

#[derive(Default, Serialize)]
struct Report(Vec<Line>);

impl Report {
    fn add(&mut self, verdict: Verdict, check: &'static str, message: impl Display) {
        let message = message.to_string();
        self.0.push(Line {
            check,
            verdict,
            message,
        });
    }

    /// The value, or a failed check.
    fn require<T>(&mut self, check: &'static str, result: Result<T, impl Display>) -> Option<T> {
        result
            .map_err(|error| self.add(Verdict::Fail, check, error))
            .ok()
    }
}

pub(super) async fn run(args: Args, database_args: &DatabaseArgs) -> Result<()> {
    let mut report = Report::default();
    let mut topics = args.topics;
    let mut relay = None;
    let target = database_args.target()?;
    let for_relay = args.access.contains(&Job::Relay);
    if for_relay && let Ok(settings) = args.publishing.kafka.settings() {
        // Like a connection string that cannot be read, this leaves nothing to try.
        settings.check_brokers()?;
    }
    if let Some(database) = report.require("connection", database_args.connect_unchecked().await) {
        report.add(
            Verdict::Ok,
            "connection",
            format_args!("Postgres at {target}"),
        );
        postgres::check_server(&database, &mut report).await;
        if postgres::check_schema(&database, &mut report).await {
            for &job in &args.access {
                grants::check(&database, job, args.role.as_deref(), &mut report).await;
            }
            postgres::check_sequences(&database, &mut report).await;
            // What this role may not read, the grants check has named.
            relay = status::Relay::read(&database).await.ok();
            topics.extend(
                status::pending(&database)
                    .await
                    .into_iter()
                    .flatten()
                    .map(|pending| pending.topic),
            );
        }
    }
    if for_relay {
        topics.sort();
        topics.dedup();
        let config = args
            .publishing
            .builder(database_args)
            .and_then(|builder| builder.into_config());
        if let Some(config) = report.require("kafka", config) {
            let check = move || kafka::check(&config, relay.as_ref(), &topics);
            report.0.extend(tokio::task::spawn_blocking(check).await?.0);
        }
    }

    if args.json {
        print_json(&report)?;
    } else {
        for Line {
            check,
            verdict,
            message,
        } in &report.0
        {
            let verdict = ["ok", "warn", "FAIL"][*verdict as usize];
            print(format_args!(
                "{verdict:<5} {check:<13} {}",
                printable(message)
            ))?;
        }
    }
    match report
        .0
        .iter()
        .filter(|line| line.verdict == Verdict::Fail)
        .count()
    {
        0 => Ok(()),
        failures => Err(Findings(format!("{} failed", count(failures, "check"))).into()),
    }
}
