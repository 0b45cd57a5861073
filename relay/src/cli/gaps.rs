//! `oncebox gaps`.

use anyhow::Result;
use oncebox_admin::{Action, Filter, Gap, GapList, Schema};
use oncebox_core::IfSome;

use super::{
    action::{How, required, with_ids},
    connection::DatabaseArgs,
    output::{age, hint_at_consumers, print, print_json, table},
};

const EXAMPLES: &str = "\
Examples:
  oncebox gaps list
  oncebox gaps ack 3 4 --reason 'the events were sent again'
  oncebox gaps ack --topic orders --consumer billing --reason 'the topic was empty when we deleted it'
  oncebox gaps retry 5
  oncebox gaps skip 5 --reason 'no replica has a good copy'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    /// Only this consumer's gaps
    #[arg(long, global = true, value_name = "NAME")]
    consumer: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the gaps that wait for an operator: stopped partitions first, then the newest
    List {
        /// Only this topic
        #[arg(long)]
        topic: Option<String>,
        /// Include those that are acknowledged
        #[arg(long)]
        all: bool,
        /// The most to list
        #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Take a gap out of `status` and the metric. Its record is kept
    #[command(mut_arg("reason", required))]
    Ack(Change),
    /// Read a partition again that is stopped at a corrupt record
    Retry(Change),
    /// Give up the batch of corrupt records at which a partition is stopped
    #[command(mut_arg("reason", required))]
    Skip(Change),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["ids", "topic"]))]
struct Change {
    /// Gaps, as `list` numbers them
    #[arg(value_name = "GAP")]
    ids: Vec<i64>,
    /// Every such gap in this topic
    #[arg(long)]
    topic: Option<String>,
    #[command(flatten)]
    how: How,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = database.admin()?;
    admin.connect().await?;
    hint_at_consumers(&admin, args.consumer.as_deref()).await;
    let filter = Filter::default().if_some(args.consumer, Filter::consumer);
    let (action, Change { ids, topic, how }) = match args.command {
        Command::List { topic, all, limit } => {
            let filter = filter.if_some(topic, Filter::topic).all(all).limit(limit);
            let listed = admin.gaps().list(filter).await?;
            return match (args.json, listed.count) {
                (true, _) => print_json(&listed.gaps),
                (false, 0) if all => print("No gap is on record."),
                (false, 0) => print("No gap waits for an operator."),
                (false, _) => print(render(&listed, &database.schema)),
            };
        }
        Command::Ack(change) => (Action::AcknowledgeGaps, change),
        Command::Retry(change) => (Action::RetryGaps, change),
        Command::Skip(change) => (Action::SkipGaps, change),
    };
    let filter = with_ids(filter, &ids).if_some(topic, Filter::topic);
    how.run(&admin, action, filter, args.json).await
}

/// A table, and under it the commands that apply.
pub(super) fn render(GapList { gaps, count, .. }: &GapList, schema: &Schema) -> String {
    let rows = gaps.iter().map(|gap| {
        [
            gap.id.to_string(),
            gap.consumer.clone(),
            gap.topic.clone(),
            gap.partition.to_string(),
            gap.offsets(),
            age(gap.seconds),
            gap.explanation(),
        ]
    });
    let header = [
        "GAP",
        "CONSUMER",
        "TOPIC",
        "PARTITION",
        "OFFSETS",
        "AGE",
        "CAUSE",
    ];
    let mut text = table(header, rows) + "\n";
    if *count > gaps.len() as i64 {
        let command = schema.command(&format!("gaps list --limit {count}"));
        text += &format!("These are {} of {count}: see `{command}`.\n", gaps.len());
    }
    let open = || gaps.iter().filter(|gap| gap.acknowledged_by.is_none());
    if let Some(Gap { id, .. }) = open().find(|gap| gap.stopped) {
        text += &format!(
            "Once the partition is repaired, run `{}`. To give up its corrupt records, run `{}`.\n",
            schema.command(&format!("gaps retry {id}")),
            schema.command(&format!("gaps skip {id} --reason TEXT")),
        );
    }
    if let Some(Gap { id, .. }) = open().find(|gap| !gap.stopped) {
        text += &format!(
            "Once a gap is dealt with, acknowledge it as in `{}`.\n",
            schema.command(&format!("gaps ack {id} --reason TEXT")),
        );
    }
    text
}
