//! `oncebox audit`.

use anyhow::Result;
use oncebox_admin::AuditReport;

use super::{
    connection::DatabaseArgs,
    kafka_args::KafkaArgs,
    output::{Findings, count, print, print_json, progress},
};

const EXAMPLES: &str = "\
Reads the whole topic as a read_committed consumer, holding about 150 bytes for each record.
Missing and reordered events are found only among those kept with `relay --keep-published`.
A replay shows as duplicates. An event that is not there is judged by its own partition. It is
\"unknown\" if it may be lost or may have aged out, which does not change the exit code.

Example:
  oncebox audit --topic order-paid";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The topic to read
    #[arg(long)]
    topic: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    kafka: KafkaArgs,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = database.admin_with(&args.kafka)?;
    let report = admin.audit(&args.topic, progress("Reading")).await?;
    if args.json {
        print_json(&report)?;
    } else {
        print_text(&report)?;
    }
    match report.problems() {
        0 => Ok(()),
        total => Err(Findings(format!("the audit found {}", count(total, "problem"))).into()),
    }
}

fn print_text(report: &AuditReport) -> Result<()> {
    print(format_args!(
        "Read {}, {} without an id.",
        count(report.records, "record"),
        report.without_id
    ))?;
    print(match report.kept_events {
        0 => "No events are kept for this topic, so only duplicates can show.".to_owned(),
        kept => format!(
            "Compared {}, of which {} may have aged out.",
            count(kept, "kept event"),
            report.aged_out
        ),
    })?;
    for (name, finding, shown) in [
        ("duplicated", &report.duplicated, true),
        ("missing", &report.missing, report.kept_events > 0),
        ("reordered", &report.reordered, report.kept_events > 0),
        ("unknown", &report.unknown, report.unknown.count > 0),
    ] {
        if shown {
            let sample = finding.sample.join(" ");
            print(format_args!("{name:<11} {}  {sample}", finding.count))?;
        }
    }
    for (doubt, events) in &report.unknown_because {
        let (events, reason) = (count(*events, "event"), doubt.explanation());
        print(format_args!(
            "{events} may be lost or may have aged out: {reason}."
        ))?;
    }
    Ok(())
}
