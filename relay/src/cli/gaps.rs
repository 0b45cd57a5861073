//! `oncebox gaps`.

use anyhow::Result;
use oncebox_admin::{Gap, GapFilter, GapList, Gaps, Schema, Selection};
use oncebox_core::IfSome;

use super::{
    arguments::{Why, not_blank},
    connection::DatabaseArgs,
    output::{age, count, hint_at_consumers, print, print_json, print_outcome, table},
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
    action: Action,
    /// Only this consumer's gaps
    #[arg(long, global = true, value_name = "NAME")]
    consumer: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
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
    Ack(Decision),
    /// Read a partition again that is stopped at a corrupt record
    Retry {
        #[command(flatten)]
        chosen: Chosen,
        #[command(flatten)]
        why: Why,
    },
    /// Give up the batch of corrupt records at which a partition is stopped
    Skip(Decision),
}

#[derive(clap::Args)]
struct Decision {
    #[command(flatten)]
    chosen: Chosen,
    /// Why, for the record
    #[arg(long, value_parser = not_blank)]
    reason: String,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Chosen {
    /// Gaps, as `list` numbers them
    #[arg(value_name = "GAP")]
    ids: Vec<i64>,
    /// Every such gap in this topic
    #[arg(long)]
    topic: Option<String>,
}

impl Chosen {
    fn selection(self) -> Selection<i64> {
        self.topic
            .map_or(Selection::Ids(self.ids), Selection::Topic)
    }
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = match &args.action {
        Action::Retry { why, .. } => why.on(database.admin()?),
        _ => database.admin()?,
    };
    admin.connect().await?;
    let consumer = args.consumer.as_deref();
    hint_at_consumers(&admin, consumer).await;
    let gaps = admin.gaps().if_some(consumer, Gaps::of_consumer);
    let (changed, text) = match args.action {
        Action::List { topic, all, limit } => {
            let filter = GapFilter::default().all(all).limit(limit);
            let listed = gaps.list(filter.if_some(topic, GapFilter::topic)).await?;
            return match (args.json, listed.count) {
                (true, _) => print_json(&listed.gaps),
                (false, 0) if all => print("No gap is on record."),
                (false, 0) => print("No gap waits for an operator."),
                (false, _) => print(render(&listed, &database.schema)),
            };
        }
        Action::Ack(Decision { chosen, reason }) => {
            let changed = gaps.acknowledge(chosen.selection(), &reason).await?;
            (changed, format!("Acknowledged {}.", count(changed, "gap")))
        }
        Action::Retry { chosen, .. } => {
            let changed = gaps.retry(chosen.selection()).await?;
            let partitions = count(changed, "partition");
            let text = format!("A running consumer will read {partitions} again within seconds.");
            (changed, text)
        }
        Action::Skip(Decision { chosen, reason }) => {
            let changed = gaps.skip(chosen.selection(), &reason).await?;
            let text = format!(
                "A running consumer will skip a corrupt batch in {}. `{}` then shows its offsets.",
                count(changed, "partition"),
                database.schema.command("gaps list --all")
            );
            (changed, text)
        }
    };
    print_outcome(args.json, &serde_json::json!({ "gaps": changed }), text)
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
