//! `oncebox check`.

use anyhow::Result;
use oncebox_admin::{Check, CheckOptions, CheckReport, Verdict};
use oncebox_core::IfSome;

use super::{
    connection::DatabaseArgs,
    output::{Findings, count, print, print_json, printable},
    relay::PublishingArgs,
    schema::Job,
};
use crate::{Delivery, RelayBuilder};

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
    pub(super) access: Vec<Job>,
    /// Check this role's grants instead of the connection's own
    #[arg(long)]
    role: Option<String>,
    /// Check this topic, as well as those with pending events
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) publishing: PublishingArgs,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let report = check(&args, database).await?;
    if args.json {
        print_json(&report)?;
    } else {
        report
            .checks
            .iter()
            .try_for_each(|check| print(render(check)))?;
    }
    conclude(report.failures().count())
}

pub(super) async fn check(args: &Args, database: &DatabaseArgs) -> Result<CheckReport> {
    let mut admin = database.admin()?;
    let options = CheckOptions::default().access(args.access.iter().map(|job| job.access()));
    let options = options.if_some(args.role.as_ref(), CheckOptions::role);
    let mut options = args.topics.iter().fold(options, CheckOptions::topic);
    if args.access.contains(&Job::Relay) {
        if let Ok(settings) = database.kafka(&args.publishing.kafka) {
            // Like a connection string that cannot be read, this leaves nothing to try.
            settings.check_brokers().map_err(crate::Error::from)?;
        }
        admin = match args
            .publishing
            .builder(database)
            .and_then(RelayBuilder::into_config)
        {
            Ok(config) => {
                options = options.transactions(config.delivery == Delivery::ExactlyOnce);
                options = options.if_some(config.name, CheckOptions::relay_name);
                admin.with_kafka(config.kafka, config.timeout)
            }
            Err(error) => admin.with_kafka_error(error),
        };
    }
    Ok(admin.check(options).await?)
}

pub(super) fn conclude(failures: usize) -> Result<()> {
    match failures {
        0 => Ok(()),
        failures => Err(Findings(format!("{} failed", count(failures, "check"))).into()),
    }
}

pub(super) fn render(check: &Check) -> String {
    let verdict = match check.verdict {
        Verdict::Ok => "ok",
        Verdict::Warn => "warn",
        _ => "FAIL",
    };
    format!(
        "{verdict:<5} {:<13} {}",
        check.name,
        printable(&check.message)
    )
}
