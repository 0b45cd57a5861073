//! `oncebox failed`: the flags that its outbox and inbox halves share.

mod inbox;
mod outbox;

use anyhow::Result;

use super::connection::DatabaseArgs;

const EXAMPLES: &str = "\
Examples:
  oncebox failed list
  oncebox failed show 0195a3c2-7b1e-7c44-9d0a-3f5e8b6a1c27
  oncebox failed retry --topic order-paid
  oncebox failed discard 0195a3c2-7b1e-7c44-9d0a-3f5e8b6a1c27 --reason 'test data'
  oncebox failed list --consumer billing
  oncebox failed retry 17 --consumer billing";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Act on the messages that this consumer has set aside, instead of on the outbox
    #[arg(long, global = true, value_name = "NAME")]
    consumer: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List what is held, oldest first
    List {
        /// Only this topic
        #[arg(long)]
        topic: Option<String>,
        /// List what was discarded instead, newest first
        #[arg(long)]
        discarded: bool,
        /// The most to list
        #[arg(long, default_value_t = 100, value_name = "N")]
        limit: u32,
    },
    /// Show one in full, payload included
    Show {
        /// Its id, as `list` prints it
        id: String,
    },
    /// Try again. The rest of the key follows in order
    Retry(Selection),
    /// Give up, and let the rest of the key go on. A copy is kept
    Discard {
        #[command(flatten)]
        selection: Selection,
        /// Why, for the record
        #[arg(long, value_parser = not_blank)]
        reason: String,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Selection {
    /// Ids, as `list` prints them
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Everything that failed on this topic
    #[arg(long)]
    topic: Option<String>,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let connected = database.connect().await?;
    match args.consumer {
        Some(consumer) => inbox::run(args.action, args.json, &consumer, database).await,
        None => outbox::run(args.action, args.json, &connected).await,
    }
}

pub(super) fn not_blank(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("say why, in a few words"),
        text => Ok(text.to_owned()),
    }
}
