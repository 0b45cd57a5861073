//! `oncebox consumers`.

use anyhow::Result;
use oncebox_admin::{Concern, ConsumerStatus, Instance, Schema};

use super::{
    connection::DatabaseArgs,
    output::{age, age_of, hint_at_consumers, print, print_json, printable, table, timestamp},
};

const EXAMPLES: &str = "\
A consumer is flowing, behind, retrying, stalled, paused or gone.

Examples:
  oncebox consumers
  oncebox consumers billing";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Show this one, with each of its instances
    name: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let (admin, name) = (database.admin()?, args.name.as_deref());
    let consumers = admin.consumers(name).await?;
    hint_at_consumers(&admin, name).await;
    let problems = consumers.iter().flat_map(|one| &one.problems);
    let text = render(&consumers, &database.schema) + "\n" + &render_problems(problems);
    match (args.json, &consumers[..], name) {
        (true, ..) => print_json(&consumers),
        (false, [], None) => print("No consumer has read Kafka."),
        (false, [], Some(name)) => print(format_args!("No consumer {name:?} has read Kafka.")),
        (false, [consumer], Some(_)) => {
            let instances: String = consumer.instances.iter().map(describe).collect();
            print(format_args!("{}\n{instances}", text.trim_end()))
        }
        (false, ..) => print(text),
    }
}

/// A table, and under it the reruns.
pub(super) fn render(consumers: &[ConsumerStatus], schema: &Schema) -> String {
    let rows = consumers.iter().map(|consumer| {
        [
            consumer.name.clone(),
            consumer.state.as_str().to_owned(),
            consumer.since.map(age_of).unwrap_or_default(),
            lag(consumer.lag),
            consumer.set_aside.to_string(),
            consumer.waiting.to_string(),
        ]
    });
    let header = [
        "CONSUMER",
        "STATE",
        "FOR",
        "LAG",
        "SET ASIDE",
        "WAITING BEHIND",
    ];
    let mut text = table(header, rows) + "\n";
    for ConsumerStatus { name, reruns, .. } in consumers {
        for id in reruns {
            let see = schema.command(&format!("reprocess --resume {id} --consumer {name}"));
            text += &(printable(format!("{name} has messages to run again: see `{see}`.")) + "\n");
        }
    }
    text
}

/// Each with its detail and its command under it.
pub(super) fn render_problems<'a>(problems: impl IntoIterator<Item = &'a Concern>) -> String {
    let mut text = String::new();
    let mut line = |label: &str, words: &str| text += &format!("{label:<8} {}\n", printable(words));
    for problem in problems {
        line(problem.severity(), &problem.sentence);
        problem.detail.iter().for_each(|detail| line("", detail));
        line("", &format!("$ {}", problem.command));
    }
    text
}

fn lag(offsets: Option<i64>) -> String {
    offsets.map_or("unknown".to_owned(), |offsets| offsets.to_string())
}

fn describe(instance: &Instance) -> String {
    let (state, since) = (instance.state.as_str(), timestamp(instance.since));
    let lines = [
        ("instance", Some(instance.host.clone())),
        ("state", Some(format!("{state} since {since}"))),
        ("why", instance.reason.clone()),
        ("release", Some(instance.release.clone())),
        ("topics", Some(instance.topics.join(" "))),
        ("id source", Some(instance.id_source.clone())),
        ("partitions", Some(instance.partitions.join(" "))),
        ("lag", Some(lag(instance.lag))),
        ("oldest", instance.oldest_seconds.map(age)),
        ("started", Some(timestamp(instance.started_at))),
        ("reported", Some(age_of(instance.reported_at) + " ago")),
    ];
    let line =
        |(name, value): (&str, Option<String>)| Some(format!("\n{name:<11} {}", printable(value?)));
    lines.into_iter().filter_map(line).collect::<String>() + "\n"
}
