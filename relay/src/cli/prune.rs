//! `oncebox prune`.

use anyhow::{Result, ensure};

use super::{
    connection::DatabaseArgs,
    output::{count, print, printable},
};

const EXAMPLES: &str = "\
Each id expires after the retention that its consumer had set when it accepted the message.
Kafka consumers prune by themselves. Run this now and then for services that only call `process`.

Examples:
  oncebox prune
  oncebox prune --consumer billing --forget-topic old-orders";

/// Jumps from name to name in the primary key, instead of reading every id.
const CONSUMERS: &str = "
    with recursive found as (
        select min(consumer) as name from {schema}.inbox
        union all
        select (select min(consumer) from {schema}.inbox where consumer > name)
        from found where name is not null
    )
    select name from found where name is not null";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Only this consumer's ids
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// The consumer no longer reads this topic, so stop keeping ids for it
    #[arg(long, requires = "consumer", value_name = "TOPIC")]
    forget_topic: Option<String>,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let rows = database.connect().await?.query(CONSUMERS, &[]).await?;
    let mut consumers = rows
        .iter()
        .map(|row| row.try_get(0))
        .collect::<Result<Vec<String>, _>>()?;
    if let Some(consumer) = &args.consumer {
        if let Some(topic) = &args.forget_topic {
            let known = database.inbox(consumer, 1)?.forget_topic(topic).await?;
            ensure!(
                known,
                "consumer {consumer:?} has never read the topic {topic:?}"
            );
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
        let pruned = database.inbox(&consumer, 1)?.prune().await?;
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
