//! `oncebox prune`.

use anyhow::Result;

use super::{
    arguments::Why,
    connection::DatabaseArgs,
    output::{count, hint_at_consumers, print, printable},
};

const EXAMPLES: &str = "\
Each id expires after the retention that its consumer had set when it accepted the message.
Kafka consumers prune by themselves. Run this now and then for services that only call `process`.

Examples:
  oncebox prune
  oncebox prune --consumer billing --forget-topic old-orders";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Only this consumer's ids
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// The consumer no longer reads this topic, so stop keeping ids for it
    #[arg(long, requires = "consumer", value_name = "TOPIC")]
    forget_topic: Option<String>,
    #[command(flatten)]
    why: Why,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = args.why.on(database.admin()?);
    let mut consumers = admin.consumers_with_ids().await?;
    hint_at_consumers(&admin, args.consumer.as_deref()).await;
    if let Some(consumer) = &args.consumer {
        if let Some(topic) = &args.forget_topic {
            admin.forget_topic(consumer, topic).await?;
        }
        consumers.retain(|name| name == consumer);
    }
    if consumers.is_empty() {
        let whose = args.consumer.map(|name| format!(" of consumer {name:?}"));
        return print(format_args!(
            "The inbox holds no ids{}.",
            whose.unwrap_or_default()
        ));
    }
    for consumer in consumers {
        let pruned = admin.prune(&consumer).await?;
        let consumer = printable(consumer);
        print(format_args!(
            "{consumer}: forgot {}.",
            count(pruned.ids, "expired id")
        ))?;
        if let Some(topic) = pruned.held_back_by.map(printable) {
            let command = database.schema.command(&format!(
                "prune --consumer {consumer} --forget-topic {topic}"
            ));
            print(format_args!(
                "  No more expire until it catches up with {topic}. If it no longer reads that topic, run `{command}`."
            ))?;
        }
    }
    Ok(())
}
