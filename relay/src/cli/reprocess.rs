//! `oncebox reprocess`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use oncebox_admin::{Action, Admin, Filter, OutcomeState, Rerun};
use oncebox_core::IfSome;
use uuid::Uuid;

use super::{
    action::{How, Period, Place},
    connection::DatabaseArgs,
    kafka_args::KafkaArgs,
    output::{print, print_json, printable, progress, timestamp},
};

const EXAMPLES: &str = "\
The consumer reads the messages from Kafka again, and runs each that it had handled once more.
If this command is killed, the consumer goes on. Repeating the command then shows how far it is.
The times are the records' timestamps. Only --dry-run needs Kafka's settings.

Examples:
  oncebox reprocess --consumer billing --topic order-paid --key 1234
  oncebox reprocess --consumer billing --since 2h --dry-run
  oncebox reprocess --consumer billing --all --new-event-ids --wait --reason 'tax was rounded down'";

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A restart or a rebalance is over by then.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);

const SELECTORS: [&str; 5] = ["key", "id", "since", "until", "all"];
const OF_A_REQUEST: [&str; 10] = [
    "key",
    "id",
    "since",
    "until",
    "all",
    "topic",
    "new_ids",
    "new_event_ids",
    "repeat_effects",
    "dry_run",
];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(SELECTORS).args(["resume", "cancel"]))]
pub(super) struct Args {
    /// The consumer whose handler is to run
    #[arg(long, value_name = "NAME")]
    consumer: String,
    #[command(flatten)]
    place: Place,
    /// The message that has this id for the consumer
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    #[command(flatten)]
    period: Period,
    /// Every message that Kafka still has
    #[arg(long, conflicts_with_all = &SELECTORS[..4])]
    all: bool,
    /// Give the handler's events new ids, so that other consumers get a correction. Idempotency keys stay
    #[arg(long, conflicts_with = "new_ids")]
    new_event_ids: bool,
    /// Give new idempotency keys and event ids, so that providers and other consumers act again
    #[arg(long)]
    new_ids: bool,
    /// Allow it for an at-most-once consumer, whose effects then happen a second time
    #[arg(long)]
    repeat_effects: bool,
    /// Wait until the messages have run, and not only until they are queued
    #[arg(long, conflicts_with_all = ["dry_run", "cancel"])]
    wait: bool,
    /// Watch an earlier rerun
    #[arg(long, value_name = "RERUN", conflicts_with_all = OF_A_REQUEST, conflicts_with = "cancel")]
    resume: Option<Uuid>,
    /// Stop an earlier rerun, and take back the messages that have not run yet
    #[arg(long, value_name = "RERUN", conflicts_with_all = &OF_A_REQUEST[..9])]
    cancel: Option<Uuid>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    kafka: KafkaArgs,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = match args.how.dry_run && args.cancel.is_none() {
        true => database.admin_with(&args.kafka)?,
        false => database.admin()?,
    };
    let name = &args.consumer;
    admin.check_consumer(name).await?;
    let filter = args.period.narrow(args.place.filter()).consumer(name);
    let filter = filter.all(args.all).if_some(args.id.as_ref(), Filter::id);
    let action = Action::Reprocess {
        new_ids: args.new_ids,
        new_event_ids: args.new_event_ids,
        repeat_effects: args.repeat_effects,
    };
    let begun = match (args.cancel, args.resume) {
        (Some(id), _) => {
            let filter = filter.id(id.to_string());
            return (args.how)
                .run(&admin, Action::CancelRerun, filter, args.json)
                .await;
        }
        (_, Some(id)) => Some(admin.rerun(name, id).await?),
        _ if args.how.dry_run => return args.how.run(&admin, action, filter, args.json).await,
        _ => args.how.act(&admin, action, filter).await?.rerun,
    };
    let Some(begun) = begun else { return Ok(()) };
    eprintln!("Watching rerun {}.", begun.id);
    let rerun = watch(&admin, name, begun, args.wait).await?;
    match args.json {
        true => print_json(&rerun)?,
        false => {
            (describe(&admin, name, &rerun).iter()).try_for_each(|line| print(printable(line)))?
        }
    }
    // A command that fails is repeated, and must then resume this rerun.
    let has_failures = rerun.failed + rerun.held + rerun.discarded > 0;
    ensure!(
        !args.wait || rerun.is_finished(),
        "the rerun has not finished"
    );
    ensure!(
        !args.wait || !has_failures,
        "not all of the rerun's messages have run: the same command resumes it, unless you first end it with --cancel {}",
        rerun.id
    );
    Ok(admin.acknowledge_rerun(name, rerun.id).await?)
}

/// Returns early if the consumer is not getting on with it.
async fn watch(admin: &Admin, consumer: &str, mut rerun: Rerun, to_its_end: bool) -> Result<Rerun> {
    let (mut show, mut untroubled, resumed) =
        (progress("Searching"), Instant::now(), rerun.resumed);
    while !(rerun.is_finished() || rerun.searched && !to_its_end) {
        match rerun.problem {
            None => untroubled = Instant::now(),
            Some(_) if untroubled.elapsed() > GIVE_UP_AFTER => break,
            Some(_) => {}
        }
        show(rerun.progress);
        tokio::time::sleep(POLL_INTERVAL).await;
        rerun = admin.rerun(consumer, rerun.id).await?;
    }
    rerun.resumed = resumed;
    Ok(rerun)
}

fn describe(admin: &Admin, consumer: &str, rerun: &Rerun) -> Vec<String> {
    let command = |text: &str| (admin.schema()).command(&format!("{text} --consumer {consumer}"));
    let (id, state) = (rerun.id, rerun.state.as_str().replace('_', " "));
    let at = timestamp(rerun.requested_at);
    let (watch, list) = (
        command(&format!("reprocess --resume {id} --wait")),
        command("failed list"),
    );
    let lines = [
        (rerun.resumed).then(|| {
            format!(
                "The same request was made at {at}, so this resumed it, and nothing runs twice."
            )
        }),
        Some(format!("Rerun {id}: {state}. {}", rerun.message)),
        (rerun.state == OutcomeState::Waiting).then(|| format!("To watch it, run `{watch}`.")),
        (rerun.held + rerun.failed > 0).then(|| format!("See `{list}`.")),
    ];
    let notes = rerun.counts.notes(rerun.new_ids, rerun.new_event_ids);
    lines.into_iter().flatten().chain(notes).collect()
}
