//! `oncebox audit`: compares a topic with itself, and with the kept events.

mod compare;
mod judge;
mod kept;
mod partitioner;
mod report;
mod scan;
mod topic;

use std::sync::Arc;

use anyhow::Result;

pub(super) use self::kept::note_replay;
use self::{
    compare::Comparison,
    report::{Doubt, Report},
};
use super::{
    connection::{DatabaseArgs, KafkaArgs},
    output::{Findings, count, print, print_json},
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

pub(super) async fn run(args: Args, database_args: &DatabaseArgs) -> Result<()> {
    let config = Arc::new(database_args.relay(&args.kafka)?.into_config()?);
    let database = database_args.connect().await?;
    // Read before the topic's end, so that all these events lie before that end.
    let last_kept = kept::last_number(&database).await?;
    let name = args.topic.clone();
    let (topic, mut report) =
        tokio::task::spawn_blocking(move || scan::scan(&config, &name)).await??;
    let mut comparison = Comparison::new(topic);
    let compare = |event| comparison.add(event, &mut report);
    kept::for_each(&database, &args.topic, last_kept, compare).await?;
    judge::judge(&comparison, &mut report);

    if args.json {
        print_json(&report)?;
    } else {
        print_text(&report)?;
    }
    match report.duplicated.count + report.missing.count + report.reordered.count {
        0 => Ok(()),
        total => Err(Findings(format!("the audit found {}", count(total, "problem"))).into()),
    }
}

fn print_text(report: &Report) -> Result<()> {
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
        let (events, reason) = (count(*events, "event"), explain(*doubt));
        print(format_args!(
            "{events} may be lost or may have aged out: {reason}."
        ))?;
    }
    Ok(())
}

fn explain(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::NoKey => "with no key, an event's partition cannot be known",
        Doubt::PartitionsAdded => {
            "the partition cannot be known, and retention or compaction explains it only if \
             partitions were added since"
        }
        Doubt::Backdated => {
            "the application chose the timestamp, and no kept event shows the order of the records"
        }
        Doubt::ForeignTombstone => {
            "another producer writes to this topic, and may have deleted the key"
        }
        Doubt::UnreadableSettings => {
            "compaction would explain it, so allow this Kafka user DescribeConfigs on the topic"
        }
    }
}
