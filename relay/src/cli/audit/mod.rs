//! `oncebox audit`: compares a topic with itself, and with the kept events.

mod scan;

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use anyhow::Result;
use oncebox_driver::headers;
use serde::Serialize;
use tokio_postgres::types::Type;
use uuid::Uuid;

use self::scan::{Place, Scan, digest};
use super::{
    connection::{Database, DatabaseArgs, KafkaArgs},
    output::{Findings, count, print, print_json, printable},
};

const EXAMPLES: &str = "\
Reads the whole topic as a read_committed consumer, holding about 60 bytes for each record.
Missing and reordered events are found only among those kept with `relay --keep-published`.
A replay shows as duplicates.

Example:
  oncebox audit --topic order-paid";

const LAST_KEPT: &str = "select coalesce(max(number), 0) from {schema}.outbox_published";
const KEPT: &str = "select number, id, headers, sha256(key), coalesce(record_time, staged_at)
    from {schema}.outbox_published where topic = $1 and number > $2 and number <= $3 order by number limit 10000";
const SAMPLE_SIZE: usize = 10;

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

#[derive(Default, Serialize)]
struct Finding {
    count: u64,
    /// The ids of the first few.
    sample: Vec<String>,
}

impl Finding {
    fn add(&mut self, id: &[u8]) {
        self.count += 1;
        if self.sample.len() < SAMPLE_SIZE {
            self.sample.push(printable(id));
        }
    }
}

#[derive(Default, Serialize)]
struct Report {
    records: u64,
    without_id: u64,
    kept_events: u64,
    /// Kept events that are not in the topic, but that retention or compaction may have removed.
    aged_out: u64,
    duplicated: Finding,
    missing: Finding,
    reordered: Finding,
}

pub(super) async fn run(args: Args, database_args: &DatabaseArgs) -> Result<()> {
    let config = Arc::new(database_args.relay(&args.kafka)?.into_config()?);
    let database = database_args.connect().await?;
    // Read before the topic's end, so that all these events lie before that end.
    let last_kept: i64 = database.query_one(LAST_KEPT, &[]).await?.try_get(0)?;
    let topic = args.topic.clone();
    let (scan, mut report) =
        tokio::task::spawn_blocking(move || scan::scan(&config, &topic)).await??;
    compare(&database, &args.topic, last_kept, &scan, &mut report).await?;

    let findings = [
        ("duplicated", &report.duplicated),
        ("missing", &report.missing),
        ("reordered", &report.reordered),
    ];
    if args.json {
        print_json(&report)?;
    } else {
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
        for (name, finding) in findings
            .iter()
            .take(if report.kept_events == 0 { 1 } else { 3 })
        {
            print(format_args!(
                "{name:<11} {}  {}",
                finding.count,
                finding.sample.join(" ")
            ))?;
        }
    }
    match findings
        .iter()
        .map(|(_, finding)| finding.count)
        .sum::<u64>()
    {
        0 => Ok(()),
        total => Err(Findings(format!("the audit found {}", count(total, "problem"))).into()),
    }
}

async fn compare(
    database: &Database,
    topic: &str,
    last_kept: i64,
    scan: &Scan,
    report: &mut Report,
) -> Result<()> {
    let mut latest: HashMap<(Vec<u8>, i32), i64> = HashMap::new();
    let mut after = 0i64;
    loop {
        let rows = database
            .query(
                KEPT,
                &[
                    (&topic, Type::TEXT),
                    (&after, Type::INT8),
                    (&last_kept, Type::INT8),
                ],
            )
            .await?;
        if rows.is_empty() {
            return Ok(());
        }
        for row in rows {
            after = row.try_get(0)?;
            report.kept_events += 1;
            let own_id = row.try_get::<_, Uuid>(1)?.to_string();
            let stored =
                headers::decode(row.try_get::<_, Option<&[u8]>>(2)?.unwrap_or_default()).flatten();
            let id = match stored
                .filter(|(name, _)| *name == headers::ID.as_bytes())
                .last()
            {
                Some((_, Some(copied))) => copied,
                Some((_, None)) => continue,
                None => own_id.as_bytes(),
            };
            match (
                scan.first_places.get(&digest(id)),
                row.try_get::<_, Option<Vec<u8>>>(3)?,
            ) {
                (None, _) if scan.may_have_removed(row.try_get::<_, SystemTime>(4)?) => {
                    report.aged_out += 1
                }
                (None, _) => report.missing.add(id),
                (Some(&Place { partition, offset }), Some(key)) => {
                    if latest
                        .insert((key, partition), offset)
                        .is_some_and(|before| before > offset)
                    {
                        report.reordered.add(id);
                    }
                }
                (Some(_), None) => {}
            }
        }
    }
}
