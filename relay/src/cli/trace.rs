//! `oncebox trace`.

use std::time::SystemTime;

use anyhow::Result;
use oncebox_admin::{Place, Relation, Step, Trace, TraceQuery, TracedEvent};
use oncebox_core::IfSome;

use super::{
    arguments::parse_time,
    connection::DatabaseArgs,
    kafka_args::KafkaArgs,
    output::{count, exact_timestamp, print, print_json, printable, progress, table, whole},
};

const EXAMPLES: &str = "\
It joins no consumer group and moves no offset. Without --topic, it reads every topic.

Examples:
  oncebox trace order-1234 --since 1h
  oncebox trace --topic order-paid --key 1234
  oncebox trace --topic order-paid --key 1234 --since 7d --follow --payloads
  oncebox trace --id 0195a3c2-7b1e-7c44-9d0a-3f5e8b6a1c27 --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["key_or_id", "key", "id"]))]
pub(super) struct Args {
    /// A key or an id, if you do not know which. It reads every partition
    key_or_id: Option<String>,
    /// The topic to look in
    #[arg(long)]
    topic: Option<String>,
    /// The events with this key
    #[arg(long, requires = "topic", allow_hyphen_values = true)]
    key: Option<String>,
    /// The event with this id
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// Read Kafka from this time on: an RFC 3339 time, or an age
    #[arg(long, default_value = "24h", value_parser = parse_time, value_name = "TIME")]
    since: SystemTime,
    /// The most events to show. The last ones are kept
    #[arg(long, default_value_t = 1000, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Read every partition, and not only the one that the key is sent to now
    #[arg(long)]
    all_partitions: bool,
    /// Read the other topics too, for the events that caused these or followed from them
    #[arg(long)]
    follow: bool,
    /// Show headers and payloads
    #[arg(long)]
    payloads: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    kafka: KafkaArgs,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = database.admin_with_any(&args.kafka)?;
    let query = match (args.topic, args.key) {
        (Some(topic), Some(key)) => TraceQuery::key(topic, key),
        (topic, _) => {
            let query = match &args.key_or_id {
                Some(text) => TraceQuery::key_or_id(text.as_str()),
                None => TraceQuery::id(args.id.unwrap_or_default()),
            };
            query.if_some(topic, TraceQuery::topic)
        }
    };
    let query = query
        .since(args.since)
        .limit(args.limit)
        .all_partitions(args.all_partitions || args.key_or_id.is_some())
        .follow(args.follow)
        .contents(args.payloads);
    let trace = admin.trace(query, progress("Reading")).await?;
    match args.json {
        true => print_json(&trace),
        false => print(render(&trace)),
    }
}

fn render(trace: &Trace) -> String {
    let mut text: String = trace.events.iter().map(describe).collect();
    let offsets = trace.searched.iter().map(|s| s.end_offset - s.first_offset);
    let warnings = trace.warnings.iter();
    text.extend(warnings.map(|warning| format!("{}\n", printable(warning))));
    text += &format!(
        "{}, after reading {} in {}.\nNot searched:\n",
        trace.heading(),
        count(offsets.sum::<i64>(), "offset"),
        count(trace.searched.len(), "partition")
    );
    let notes = trace.not_searched.iter();
    text.extend(notes.map(|note| format!("  {}\n", printable(note))));
    text
}

fn describe(event: &TracedEvent) -> String {
    let kind = match event.relation {
        Relation::Cause => "Cause",
        Relation::Effect => "Effect",
        _ => "Event",
    };
    let mut text = format!("{kind} {}", whole(event.id.as_deref()));
    if let Some(topic) = &event.topic {
        text += &format!(
            " in {}, key {}",
            printable(topic),
            whole(event.key.as_deref())
        );
    }
    if let Some(cause) = &event.caused_by {
        text += &format!(", caused by {}", printable(cause));
    }
    if let Some(first) = event
        .first_cause
        .as_ref()
        .filter(|_| event.first_cause != event.caused_by)
    {
        text += &format!(" and first by {}", printable(first));
    }
    let steps = table(
        ["TIME", "WHERE", "STATE", "DETAIL"],
        event.steps.iter().map(cells),
    );
    // The columns need no names.
    text.extend(steps.lines().skip(1).map(|line| format!("\n  {line}")));
    if let Some(contents) = &event.contents {
        for (name, value) in &contents.headers {
            text += &format!(
                "\n  header {}: {}",
                printable(name),
                whole(value.as_deref())
            );
        }
        text += &format!("\n  payload {}", whole(contents.payload.as_deref()));
    }
    text + "\n\n"
}

fn cells(step: &Step) -> [String; 4] {
    let (place, position) = match (&step.consumer, step.place, step.partition.zip(step.offset)) {
        (Some(consumer), ..) => (format!("consumer {consumer}"), None),
        (None, Place::Kafka, Some((partition, offset))) => (
            "kafka".to_owned(),
            Some(format!("partition {partition}, offset {offset}")),
        ),
        _ => ("outbox".to_owned(), None),
    };
    let details = [position, step.detail.clone(), step.error.clone()];
    [
        step.at.map(exact_timestamp).unwrap_or_default(),
        place,
        step.state.as_str().to_owned(),
        details.into_iter().flatten().collect::<Vec<_>>().join(": "),
    ]
}
