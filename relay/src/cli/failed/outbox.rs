//! Events and topics that the relay holds.

use std::time::SystemTime;

use anyhow::{Result, anyhow, bail};
use oncebox_driver::headers;
use serde_json::{Value, json};
use tokio_postgres::{Row, types::Type};
use uuid::Uuid;

use super::{Action, Selection};
use crate::cli::{
    connection::Database,
    output::{cell, count, json_bytes, print, print_json, printable, table, timestamp},
};

const LIST_HELD: &str = "select * from (
        select 'held_topic' as state, null::uuid, topic, null::bytea, held_at, error, null, 0 as seq
        from {schema}.outbox_held_topic
        union all
        select 'held', id, topic, key, held_at, error, null, seq from {schema}.outbox_held_event
    ) held where $1 is null or topic = $1 order by seq, topic limit $2";
const LIST_DISCARDED: &str = "select 'discarded', id, topic, key, discarded_at, error, reason
    from {schema}.outbox_discarded where $1 is null or topic = $1 order by number desc limit $2";
const SHOW: &str = "
    select 'held', h.id, h.topic, h.key, held_at, error, null, staged_at, partition, headers, payload
    from {schema}.outbox_held_event h join {schema}.outbox using (seq) where h.id = $1
    union all
    select 'discarded', id, topic, key, discarded_at, error, reason || ' (' || discarded_by || ')',
        staged_at, partition, headers, payload
    from {schema}.outbox_discarded where id = $1";
const NOT_HELD: &str =
    "select id from unnest($1) id except select id from {schema}.outbox_held_event";
const END_HOLDS: &str = "select * from {schema}.outbox_end_holds($1, $2, $3)";
const CONSUMERS: &str =
    "select consumer from {schema}.inbox_set_aside where state <> 'waiting' group by 1 order by 1";

pub(super) async fn run(action: Action, json: bool, database: &Database) -> Result<()> {
    match action {
        Action::List {
            topic,
            discarded,
            limit,
        } => list(database, topic, discarded, limit, json).await,
        Action::Show { id } => show(database, parse_id(&id)?, json).await,
        Action::Retry(selection) => end_holds(database, selection, None, json).await,
        Action::Discard { selection, reason } => {
            end_holds(database, selection, Some(reason), json).await
        }
    }
}

/// The columns that every listing starts with.
struct Entry {
    state: String,
    id: Option<Uuid>,
    topic: String,
    key: Option<Vec<u8>>,
    since: SystemTime,
    error: String,
    reason: Option<String>,
}

impl Entry {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            state: row.try_get(0)?,
            id: row.try_get(1)?,
            topic: row.try_get(2)?,
            key: row.try_get(3)?,
            since: row.try_get(4)?,
            error: row.try_get(5)?,
            reason: row.try_get(6)?,
        })
    }

    fn json(&self) -> Value {
        json!({
            "state": self.state,
            "id": self.id,
            "topic": self.topic,
            "key": json_bytes(self.key.as_deref()),
            "since": timestamp(self.since),
            "error": self.error,
            "reason": self.reason,
        })
    }

    fn cells(self) -> [String; 5] {
        let (id, key) = match self.id {
            Some(id) => (id.to_string(), cell(self.key.as_deref())),
            None => ("(whole topic)".into(), "(all)".into()),
        };
        [
            id,
            self.topic,
            key,
            timestamp(self.since),
            self.reason.unwrap_or(self.error),
        ]
    }
}

async fn list(
    database: &Database,
    topic: Option<String>,
    discarded: bool,
    limit: u32,
    json: bool,
) -> Result<()> {
    let sql = if discarded { LIST_DISCARDED } else { LIST_HELD };
    let rows = database
        .query(
            sql,
            &[(&topic, Type::TEXT), (&(i64::from(limit) + 1), Type::INT8)],
        )
        .await?;
    let entries = rows
        .iter()
        .take(limit as usize)
        .map(Entry::read)
        .collect::<Result<Vec<_>>>()?;
    if rows.len() > entries.len() {
        eprintln!("Showing the first {limit}: raise --limit for more.");
    }
    if json {
        return print_json(&entries.iter().map(Entry::json).collect::<Vec<_>>());
    }
    match (entries.is_empty(), discarded) {
        (true, true) => print("No event has been discarded.")?,
        (true, false) => print("The relay holds nothing.")?,
        (false, _) => {
            let header = [
                "ID",
                "TOPIC",
                "KEY",
                "SINCE",
                if discarded { "REASON" } else { "ERROR" },
            ];
            print(table(header, entries.into_iter().map(Entry::cells)))?;
        }
    }
    // Only a hint, and a relay's role may not read the inbox.
    for row in database.query(CONSUMERS, &[]).await.unwrap_or_default() {
        let consumer = printable(row.try_get::<_, &str>(0)?);
        let command = database
            .schema
            .command(&format!("failed list --consumer {consumer}"));
        print(format_args!(
            "A consumer has set messages aside: see `{command}`."
        ))?;
    }
    Ok(())
}

async fn show(database: &Database, id: Uuid, json: bool) -> Result<()> {
    let rows = database.query(SHOW, &[(&id, Type::UUID)]).await?;
    let row = rows.first().ok_or_else(|| unknown(database, id))?;
    let entry = Entry::read(row)?;
    let (staged_at, partition) = (
        timestamp(row.try_get(7)?),
        row.try_get::<_, Option<i32>>(8)?,
    );
    let headers =
        headers::decode(row.try_get::<_, Option<&[u8]>>(9)?.unwrap_or_default()).flatten();
    let payload: Option<&[u8]> = row.try_get(10)?;
    if json {
        let mut event = entry.json();
        event["staged_at"] = staged_at.into();
        event["partition"] = partition.into();
        event["headers"] = headers
            .map(|(name, value)| json!([json_bytes(Some(name)), json_bytes(value)]))
            .collect();
        event["payload"] = json_bytes(payload);
        return print_json(&event);
    }
    let whole = |bytes: Option<&[u8]>| bytes.map_or("(none)".into(), printable);
    let mut lines = vec![
        ("id", id.to_string()),
        (
            "state",
            format!("{} since {}", entry.state, timestamp(entry.since)),
        ),
        ("error", entry.error),
    ];
    lines.extend(entry.reason.map(|reason| ("reason", reason)));
    lines.extend([
        ("staged", staged_at),
        ("topic", entry.topic),
        ("key", whole(entry.key.as_deref())),
    ]);
    lines.extend(partition.map(|partition| ("partition", partition.to_string())));
    lines.extend(
        headers.map(|(name, value)| ("header", format!("{}: {}", printable(name), whole(value)))),
    );
    lines.push(("payload", whole(payload)));
    lines
        .into_iter()
        .try_for_each(|(name, value)| print(format_args!("{name:<10} {}", printable(value))))
}

/// Retries, or with a `reason` discards.
async fn end_holds(
    database: &Database,
    selection: Selection,
    reason: Option<String>,
    json: bool,
) -> Result<()> {
    let ids = selection
        .ids
        .iter()
        .map(|id| parse_id(id))
        .collect::<Result<Vec<_>>>()?;
    if let Some(row) = database
        .query(NOT_HELD, &[(&ids, Type::UUID_ARRAY)])
        .await?
        .first()
    {
        return Err(unknown(database, row.try_get(0)?));
    }
    let params = [
        (&ids as _, Type::UUID_ARRAY),
        (&selection.topic as _, Type::TEXT),
        (&reason as _, Type::TEXT),
    ];
    let (mut events, mut topics, mut unfinished) = (0i64, 0i64, true);
    while unfinished {
        let row = database.query_one(END_HOLDS, &params).await?;
        events += row.try_get::<_, i64>(0)?;
        (topics, unfinished) = (row.try_get(1)?, row.try_get(2)?);
    }
    if let (0, Some(topic)) = (events + topics, &selection.topic) {
        bail!(
            "nothing is held on topic {topic:?}: see `{}`",
            database.schema.command("failed list")
        );
    }
    match (json, reason) {
        (true, _) => print_json(&json!({ "events": events, "topics": topics })),
        (false, Some(_)) => {
            let see = database.schema.command("failed list --discarded");
            print(format_args!(
                "Discarded {}. `{see}` shows the copies.",
                count(events, "event")
            ))
        }
        (false, None) if topics > 0 => print("The relay will try the topic again."),
        (false, None) => print(format_args!(
            "The relay will try {} again.",
            count(events, "event")
        )),
    }
}

fn parse_id(text: &str) -> Result<Uuid> {
    let advice = "an event's id is a UUID, and a consumer's message needs --consumer";
    text.trim().parse().map_err(|_| {
        crate::Error::settings(format!("{text:?} is not an event's id: {advice}")).into()
    })
}

fn unknown(database: &Database, id: Uuid) -> anyhow::Error {
    anyhow!(
        "no held event has the id {id}: see `{}`",
        database.schema.command("failed list")
    )
}
