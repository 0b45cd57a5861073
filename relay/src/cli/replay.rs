//! `oncebox replay`: stages kept events again.

use std::time::SystemTime;

use anyhow::{Result, bail};
use tokio_postgres::types::{ToSql, Type};

use super::{
    connection::DatabaseArgs,
    output::{count, print, progress, table},
};

const EXAMPLES: &str = "\
Events go out in their first order, with their ids and timestamps, behind those that are pending.
An inbox that remembers an id skips it.

Examples:
  oncebox replay --topic order-paid --since 2h --dry-run
  oncebox replay --topic order-paid --key 42
  oncebox replay --since 2026-03-01T09:00:00Z --until 2026-03-01T09:30:00Z";

const MATCHES: &str = "from {schema}.outbox_published
    where ($1 is null or topic = $1) and ($2 is null or key = $2)
        and ($3 is null or published_at >= $3) and ($4 is null or published_at < $4)";
/// Each chunk is one transaction, so keep it short even if events are large.
const CHUNK: u32 = 2000;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("filter").required(true).multiple(true).args(["topic", "key", "since", "until"]))]
pub(super) struct Args {
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this key
    #[arg(long)]
    key: Option<String>,
    /// Only events published at or after this: an RFC 3339 time, or an age such as 2h
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    since: Option<SystemTime>,
    /// Only events published before this
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    until: Option<SystemTime>,
    /// Count what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(args: Args, database: &DatabaseArgs) -> Result<()> {
    let database = database.connect().await?;
    let key = args.key.as_ref().map(String::as_bytes);
    let filter: [(&(dyn ToSql + Sync), Type); 4] = [
        (&args.topic, Type::TEXT),
        (&key, Type::BYTEA),
        (&args.since, Type::TIMESTAMPTZ),
        (&args.until, Type::TIMESTAMPTZ),
    ];

    let survey =
        format!("select topic, count(*), max(number) {MATCHES} group by topic order by topic");
    let mut topics: Vec<(String, i64, i64)> = Vec::new();
    for row in database.query(&survey, &filter).await? {
        topics.push((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?));
    }
    let total: i64 = topics.iter().map(|(_, events, _)| events).sum();
    let Some(last) = topics.iter().map(|(_, _, last)| *last).max() else {
        bail!(
            "no kept event matches: the relay keeps events only while it runs with --keep-published"
        );
    };
    print(table(
        ["TOPIC", "EVENTS"],
        topics
            .into_iter()
            .map(|(topic, events, _)| [topic, events.to_string()]),
    ))?;
    if args.dry_run {
        return print(format_args!("Would replay {}.", count(total, "event")));
    }

    super::audit::note_replay(&database, &filter, last).await?;
    let copy = format!(
        "with chunk as (select * {MATCHES} and number > $5 and number <= $6 order by number limit {CHUNK}),
        staged as (
            insert into {{schema}}.outbox (id, record_time, partition, replayed, topic, key, headers, payload)
            select id, coalesce(record_time, staged_at), partition, true, topic, key, headers, payload
            from chunk order by number)
        select max(number), count(*) from chunk"
    );
    let bar = progress("Replaying", total as u64);
    let mut copied_to = Some(0i64);
    while let Some(after) = copied_to {
        let params = [&filter[..], &[(&after, Type::INT8), (&last, Type::INT8)]].concat();
        let row = database.query_one(&copy, &params).await?;
        copied_to = row.try_get(0)?;
        bar.inc(row.try_get::<_, i64>(1)? as u64);
    }
    bar.finish_and_clear();
    print(format_args!(
        "Staged {} again. The relay will publish them.",
        count(bar.position(), "event")
    ))
}

fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    use time::{OffsetDateTime, format_description::well_known::Rfc3339};

    let ago = humantime::parse_duration(text)
        .ok()
        .and_then(|age| SystemTime::now().checked_sub(age));
    let time = ago.or_else(|| OffsetDateTime::parse(text, &Rfc3339).ok().map(Into::into));
    time.map(|time| time.max(SystemTime::UNIX_EPOCH))
        .ok_or("give a time with its zone, such as 2026-03-01T09:00:00Z, or an age such as 2h")
}
