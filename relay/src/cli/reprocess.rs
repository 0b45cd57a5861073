//! `oncebox reprocess`.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use oncebox_admin::{Rerun, RerunForecast, RerunRequest, Reruns, Schema};
use oncebox_core::IfSome;
use serde_json::json;
use uuid::Uuid;

use super::{
    arguments::{Why, parse_time},
    connection::DatabaseArgs,
    kafka_args::KafkaArgs,
    output::{count, print, print_json, print_outcome, printable, progress, timestamp},
};

const EXAMPLES: &str = "\
The consumer reads the messages from Kafka again, and runs each that it had handled once more.
If this command is killed, the consumer goes on. Repeating the command then shows how far it is.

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
    /// Only this topic, and not all that the consumer reads
    #[arg(long)]
    topic: Option<String>,
    /// The messages with this key
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// The message that has this id for the consumer
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// Those stamped at or after this: an RFC 3339 time, or an age such as 2h
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    since: Option<SystemTime>,
    /// Those stamped before this
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    until: Option<SystemTime>,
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
    /// Count what would run, and change nothing. Only this needs Kafka's settings
    #[arg(long)]
    dry_run: bool,
    /// Wait until the messages have run, and not only until they are queued
    #[arg(long, conflicts_with_all = ["dry_run", "cancel"])]
    wait: bool,
    /// Watch an earlier rerun
    #[arg(long, value_name = "RERUN", conflicts_with_all = OF_A_REQUEST, conflicts_with = "cancel")]
    resume: Option<Uuid>,
    /// Stop an earlier rerun, and take back the messages that have not run yet
    #[arg(long, value_name = "RERUN", conflicts_with_all = OF_A_REQUEST)]
    cancel: Option<Uuid>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    kafka: KafkaArgs,
}

impl Args {
    fn request(&self) -> RerunRequest {
        RerunRequest::default()
            .all(self.all)
            .new_ids(self.new_ids)
            .new_event_ids(self.new_event_ids)
            .repeat_effects(self.repeat_effects)
            .if_some(self.topic.as_ref(), RerunRequest::topic)
            .if_some(self.key.as_deref(), RerunRequest::key)
            .if_some(self.id.as_ref(), RerunRequest::id)
            .if_some(self.since, RerunRequest::since)
            .if_some(self.until, RerunRequest::until)
    }
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let admin = args.why.on(match args.dry_run {
        true => database.admin_with(&args.kafka)?,
        false => database.admin()?,
    });
    admin.check_consumer(&args.consumer).await?;
    let reruns = admin.reruns(&args.consumer);
    if args.dry_run {
        let forecast = reruns
            .forecast(&args.request(), progress("Reading"))
            .await?;
        return match args.json {
            true => print_json(&forecast),
            false => print_lines(describe_forecast(&forecast, &args)),
        };
    }
    if let Some(id) = args.cancel {
        let messages = reruns.cancel(id).await?;
        let taken_back = count(messages, "queued message");
        let text = format!("Cancelled, and took back {taken_back}.");
        return print_outcome(args.json, &json!({ "messages": messages }), text);
    }
    let rerun = match args.resume {
        Some(id) => reruns.status(id).await?,
        None => reruns.begin(&args.request()).await?,
    };
    let (id, resumed) = (rerun.id, rerun.resumed);
    eprintln!("Watching rerun {id}.");
    let mut rerun = watch(reruns, rerun, args.wait).await?;
    rerun.resumed = resumed;
    match args.json {
        true => print_json(&rerun)?,
        false => print_lines(describe(&rerun, &args.consumer, &database.schema))?,
    }
    // A command that fails is repeated, and must then resume this rerun.
    anyhow::ensure!(
        !args.wait || rerun.is_finished(),
        "the rerun has not finished"
    );
    Ok(reruns.acknowledge(id).await?)
}

/// Returns early if the consumer is not getting on with it.
async fn watch(reruns: Reruns<'_>, mut rerun: Rerun, to_its_end: bool) -> Result<Rerun> {
    let (mut show, mut untroubled) = (progress("Searching"), Instant::now());
    while !(rerun.is_finished() || rerun.searched && !to_its_end) {
        match rerun.problem {
            None => untroubled = Instant::now(),
            Some(_) if untroubled.elapsed() > GIVE_UP_AFTER => break,
            Some(_) => {}
        }
        show(rerun.progress);
        tokio::time::sleep(POLL_INTERVAL).await;
        rerun = reruns.status(rerun.id).await?;
    }
    Ok(rerun)
}

fn describe(rerun: &Rerun, consumer: &str, schema: &Schema) -> Vec<String> {
    let command = |text: &str| schema.command(&format!("{text} --consumer {consumer}"));
    let (id, messages) = (rerun.id, count(rerun.counts.messages, "message"));
    let mut lines = Vec::new();
    if rerun.resumed {
        lines.push(format!(
            "The same request was made at {}, so this resumed it, and nothing runs twice.",
            timestamp(rerun.requested_at)
        ));
    }
    lines.push(match (rerun.cancelled, rerun.searched, rerun.queued) {
        (true, ..) => format!("Rerun {id} was cancelled, after it had queued {messages}."),
        (_, false, _) => format!("Rerun {id} has queued {messages} so far."),
        (_, true, 0) => format!("Rerun {id} has queued {messages}, and has finished."),
        (_, true, left) => format!("Rerun {id} has queued {messages}, with {left} still to run."),
    });
    if !rerun.is_finished() {
        let problem = rerun.problem.as_ref();
        lines.extend(problem.map(|problem| format!("It waits, since {problem}.")));
        let resume = command(&format!("reprocess --resume {id} --wait"));
        lines.push(format!(
            "The consumer goes on by itself. To watch, run `{resume}`."
        ));
    }
    if rerun.held + rerun.failed > 0 {
        lines.push(format!(
            "{} failed, and {} wait behind a failed message: see `{}`.",
            rerun.failed,
            rerun.held,
            command("failed list")
        ));
    }
    lines.extend(rerun.counts.notes(rerun.new_ids, rerun.new_event_ids));
    lines
}

fn describe_forecast(forecast: &RerunForecast, args: &Args) -> Vec<String> {
    let messages = count(forecast.counts.messages, "message");
    let mut lines = vec![match forecast.exact {
        true => format!("Would run {messages} again."),
        false => format!(
            "Would run at most {messages} again: only the consumer can apply its custom id source."
        ),
    }];
    lines.extend(forecast.notes(args.new_ids, args.new_event_ids));
    lines
}

fn print_lines(lines: Vec<String>) -> Result<()> {
    lines
        .into_iter()
        .try_for_each(|line| print(printable(line)))
}
