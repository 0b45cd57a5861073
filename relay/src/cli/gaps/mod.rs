//! `oncebox gaps`.

mod render;
mod store;

use anyhow::{Result, bail, ensure};

pub(super) use self::{
    render::render,
    store::{Listed, Selection},
};
use super::{
    connection::{Database, DatabaseArgs},
    output::{count, print, print_json},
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
    Retry(Chosen),
    /// Give up the batch of corrupt records at which a partition is stopped
    Skip(Decision),
}

#[derive(clap::Args)]
struct Decision {
    #[command(flatten)]
    chosen: Chosen,
    /// Why, for the record
    #[arg(long, value_parser = super::failed::not_blank)]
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

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let database = &database.connect().await?;
    let consumer = args.consumer;
    let (changed, text) = match args.action {
        Action::List { topic, all, limit } => {
            let selection = Selection {
                consumer,
                topic,
                ids: Vec::new(),
            };
            let listed = selection.list(database, all, limit).await?;
            return match (args.json, listed.count) {
                (true, _) => print_json(&listed.gaps),
                (false, 0) if all => print("No gap is on record."),
                (false, 0) => print("No gap waits for an operator."),
                (false, _) => print(render(&listed, &database.schema)),
            };
        }
        Action::Ack(Decision { chosen, reason }) => {
            let selection = checked(chosen, consumer, false, database).await?;
            let gaps = selection.acknowledge(database, false, &reason).await?;
            (gaps, format!("Acknowledged {}.", count(gaps, "gap")))
        }
        Action::Retry(chosen) => {
            let selection = checked(chosen, consumer, true, database).await?;
            let gaps = selection.retry(database).await?;
            let partitions = count(gaps, "partition");
            (
                gaps,
                format!("A running consumer will read {partitions} again within seconds."),
            )
        }
        Action::Skip(Decision { chosen, reason }) => {
            let selection = checked(chosen, consumer, true, database).await?;
            let gaps = selection.acknowledge(database, true, &reason).await?;
            let text = format!(
                "A running consumer will skip a corrupt batch in {}. `{}` then shows its offsets.",
                count(gaps, "partition"),
                database.schema.command("gaps list --all")
            );
            (gaps, text)
        }
    };
    match args.json {
        true => print_json(&serde_json::json!({ "gaps": changed })),
        false => print(text),
    }
}

/// Fails unless every id names an open gap that is `stopped`, or is not, so that a typo changes nothing.
async fn checked(
    Chosen { ids, topic }: Chosen,
    consumer: Option<String>,
    stopped: bool,
    database: &Database,
) -> Result<Selection> {
    let selection = Selection {
        consumer,
        topic,
        ids,
    };
    let command = |text: &str| database.schema.command(text);
    let found = selection.list(database, false, u32::MAX).await?.gaps;
    for id in &selection.ids {
        match found.binary_search_by(|gap| (stopped, *id).cmp(&(gap.stopped, gap.id))) {
            Ok(_) => {}
            Err(_) if !found.iter().any(|gap| gap.id == *id) => {
                bail!(
                    "no open gap has the number {id}: see `{}`",
                    command("gaps list")
                )
            }
            Err(_) if stopped => bail!(
                "gap {id} stops no partition: to acknowledge it, run `{}`",
                command(&format!("gaps ack {id} --reason TEXT"))
            ),
            Err(_) => bail!(
                "gap {id} stops its partition: run `{}` or `{}`",
                command(&format!("gaps retry {id}")),
                command(&format!("gaps skip {id} --reason TEXT"))
            ),
        }
    }
    ensure!(
        found.iter().any(|gap| gap.stopped == stopped),
        "that topic has no such gap: see `{}`",
        command("gaps list")
    );
    Ok(selection)
}
