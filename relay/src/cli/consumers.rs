//! `oncebox consumers`.

use anyhow::Result;
use oncebox_admin::{ConsumerStatus, Instance, Schema};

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
    match (args.json, &consumers[..], name) {
        (true, ..) => print_json(&consumers),
        (false, [], None) => print("No consumer has read Kafka."),
        (false, [], Some(name)) => print(format_args!("No consumer {name:?} has read Kafka.")),
        (false, [consumer], Some(_)) => {
            let instances: String = consumer.instances.iter().map(describe).collect();
            print(render(&consumers, &database.schema) + &instances)
        }
        (false, ..) => print(render(&consumers, &database.schema)),
    }
}

/// A table, and under it the reasons.
pub(super) fn render(consumers: &[ConsumerStatus], schema: &Schema) -> String {
    let command = |text: &str, consumer: &ConsumerStatus| {
        schema.command(&format!("{text} --consumer {}", consumer.name))
    };
    let rows = consumers.iter().map(|consumer| {
        let see = (consumer.set_aside > 0).then(|| command("failed list", consumer));
        [
            consumer.name.clone(),
            consumer.state.as_str().to_owned(),
            consumer.since.map(age_of).unwrap_or_default(),
            consumer.lag.map(|lag| lag.to_string()).unwrap_or_default(),
            consumer.set_aside.to_string(),
            consumer.waiting.to_string(),
            see.unwrap_or_default(),
        ]
    });
    let header = [
        "CONSUMER",
        "STATE",
        "FOR",
        "LAG",
        "SET ASIDE",
        "WAITING BEHIND",
        "SEE",
    ];
    let mut text = table(header, rows) + "\n";
    for consumer in consumers {
        let (name, state) = (&consumer.name, consumer.state.as_str());
        let reason = consumer.reason.iter();
        let reason = reason.map(|reason| format!("{name} is {state}: {reason}."));
        let reruns = consumer.reruns.iter().map(|id| {
            let see = command(&format!("reprocess --resume {id}"), consumer);
            format!("{name} has messages to run again: see `{see}`.")
        });
        text.extend(reason.chain(reruns).map(|line| printable(line) + "\n"));
    }
    text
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
        ("lag", Some(instance.lag.to_string())),
        ("oldest", instance.oldest_seconds.map(age)),
        ("started", Some(timestamp(instance.started_at))),
        ("reported", Some(age_of(instance.reported_at) + " ago")),
    ];
    let line =
        |(name, value): (&str, Option<String>)| Some(format!("\n{name:<11} {}", printable(value?)));
    lines.into_iter().filter_map(line).collect::<String>() + "\n"
}
