//! The records of batches, as recovery finds them.

use std::collections::BTreeSet;

use oncebox_core::Params;
use uuid::Uuid;

use super::connection::Store;
use crate::{Error, doubt::Doubt};

const RECORDED: &str = "select token, marker_name, state from {schema}.relay_batch order by number";
const TOPICS: &str = "select * from {schema}.relay_batch_topics($1, $2, $3)";
const DECIDED: &str = "decided";

pub(crate) struct Recorded {
    pub(crate) token: Uuid,
    /// `None` for at-least-once delivery.
    pub(crate) marker_name: Option<String>,
    pub(crate) state: State,
}

#[derive(PartialEq)]
pub(crate) enum State {
    /// Only a marker can tell whether it was committed.
    Claimed,
    /// Readers have its events.
    Decided,
    InDoubt(Doubt),
}

impl State {
    pub(super) fn stored(&self) -> Option<String> {
        match self {
            Self::Claimed => None,
            Self::Decided => Some(DECIDED.to_owned()),
            Self::InDoubt(doubt) => Some(doubt.to_string()),
        }
    }
}

impl Store {
    /// Oldest first.
    pub(crate) async fn recorded_batches(&self) -> Result<Vec<Recorded>, Error> {
        let read = |row: &oncebox_core::Row| {
            let state = match row.get(2)? {
                Some(DECIDED) => State::Decided,
                text => text
                    .and_then(Doubt::parse)
                    .map_or(State::Claimed, State::InDoubt),
            };
            Ok(Recorded {
                token: row.get(0)?,
                marker_name: row.get(1)?,
                state,
            })
        };
        self.query(RECORDED, &[]).await?.iter().map(read).collect()
    }

    /// Adds the topics of a batch's first `most` events after `after_seq`, and returns the last of those events.
    pub(crate) async fn add_batch_topics(
        &self,
        token: Uuid,
        after_seq: i64,
        most: u32,
        topics: &mut BTreeSet<String>,
    ) -> Result<Option<i64>, Error> {
        let params: Params = &[&token, &after_seq, &(most as i32)];
        let row = self.query_one(TOPICS, params).await?;
        topics.extend(row.get::<Vec<String>>(0)?);
        Ok(row.get(1)?)
    }
}
