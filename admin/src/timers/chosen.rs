//! The timers that a cancel or a firing will act on.

use std::{borrow::Borrow, collections::HashMap, sync::Arc, time::SystemTime};

use oncebox_core::{Params, Row};
use oncebox_inbox::store::Runner;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    database::Database,
    error::{Error, Result},
    progress::STEP,
    selection::Selection,
    store::timers,
};

/// A timer's due time and its `seq`. One that is replaced gets another.
pub(super) type Key = (SystemTime, i64);

/// Timers that were counted. An action on them leaves out whatever was scheduled or replaced since.
#[derive(Clone, Debug)]
pub struct ChosenTimers {
    which: Which,
    count: u64,
    pub(super) selection: Value,
}

#[derive(Clone, Debug)]
enum Which {
    /// In the order in which they fire.
    Listed(Vec<Key>),
    /// There may be too many to list.
    OfTopic { topic: String, last_seq: i64 },
}

impl ChosenTimers {
    /// How many.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub(super) async fn read(database: &Database, selection: &Selection<String>) -> Result<Self> {
        let (which, count) = match selection.parts()? {
            (names, None) => {
                let mut keys = keys_of(&find(database, names, false).await?)?;
                keys.sort_unstable();
                keys.dedup();
                let count = keys.len() as u64;
                (Which::Listed(keys), count)
            }
            (_, Some(topic)) => {
                let row = database.row(timers::OF_TOPIC, &[&topic]).await?;
                let none = || Error::not_found(format!("no timer waits for the topic {topic:?}"));
                let last_seq = row.named::<Option<i64>>("last_seq")?.ok_or_else(none)?;
                let (topic, count) = (topic.to_owned(), row.named::<i64>("count")?);
                (Which::OfTopic { topic, last_seq }, count.unsigned_abs())
            }
        };
        let selection = selection.to_json();
        Ok(Self {
            which,
            count,
            selection,
        })
    }

    /// The next step's timers, after `taken` of them that ended with `last`.
    pub(super) async fn step(
        &self,
        database: &Database,
        taken: u64,
        last: Option<Key>,
    ) -> Result<Vec<Key>> {
        let size = (self.count - taken).min(STEP as u64);
        match &self.which {
            Which::Listed(keys) => Ok(keys[taken as usize..][..size as usize].to_vec()),
            Which::OfTopic { topic, last_seq } => {
                let (due_at, seq) = last.unzip();
                let params: Params = &[topic, last_seq, &due_at, &seq, &size.cast_signed()];
                keys_of(&database.rows(timers::NEXT_OF_TOPIC, params).await?)
            }
        }
    }
}

fn keys_of(rows: &[impl Borrow<Row>]) -> Result<Vec<Key>> {
    let key = |row: &Row| Ok((row.named("due_at")?, row.named("seq")?));
    rows.iter().map(Borrow::borrow).map(key).collect()
}

/// A row for each of `given`, or an error.
pub(super) async fn find(
    database: &Database,
    given: &[String],
    with_contents: bool,
) -> Result<Vec<Arc<Row>>> {
    // A name can look like an id, so names come first.
    let mut by_name = HashMap::<String, _>::new();
    for row in database
        .rows(&timers::find_by("name"), &[&given, &with_contents])
        .await?
    {
        by_name.insert(row.named("name")?, Arc::new(row));
    }
    let as_id = |text: &String| text.trim().parse::<Uuid>().ok();
    let unnamed = given.iter().filter(|text| !by_name.contains_key(*text));
    let (ids, mut by_id): (Vec<_>, HashMap<Uuid, _>) =
        (unnamed.filter_map(as_id).collect(), HashMap::new());
    if !ids.is_empty() {
        for row in database
            .rows(&timers::find_by("id"), &[&ids, &with_contents])
            .await?
        {
            by_id.insert(row.named("id")?, Arc::new(row));
        }
    }
    let row = |text: &String| {
        let row = by_name.get(text).or_else(|| by_id.get(&as_id(text)?));
        row.cloned().ok_or_else(|| {
            Error::not_found(format_args!(
                "no timer has the name or id {text:?}: it has fired or been cancelled, or was never set"
            ))
        })
    };
    given.iter().map(row).collect()
}
