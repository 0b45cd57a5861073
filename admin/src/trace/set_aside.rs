//! Finds the messages that consumers have set aside or discarded. These are kept whole, so they
//! show even if Kafka no longer has them.

use std::time::UNIX_EPOCH;

use oncebox_core::{Row, time::time_from_millis};
use oncebox_inbox::{MessageId, store::set_aside::stored};
use uuid::Uuid;

use super::{
    found::{Found, Parts, Position, Wanted},
    query::TraceQuery,
    timeline::{Place, Step, StepState},
};
use crate::{consumers::settings::ConsumerId, database::Database, error::Result};

pub(super) struct Stored {
    pub(super) consumer: String,
    pub(super) id: ConsumerId,
    pub(super) position: Position,
    pub(super) rerun: Option<Uuid>,
    pub(super) step: Step,
}

/// The wanted messages as records, without steps. Also returns whether there are more than the limit.
pub(super) async fn find(
    database: &Database,
    wanted: &Wanted,
    query: &TraceQuery,
) -> Result<(Vec<Found>, bool)> {
    let as_stored = |id: &Vec<u8>| MessageId::from(id).stored().into_owned();
    let ids: Vec<_> = wanted.ids.iter().map(as_stored).collect();
    let (key, limit) = (
        (wanted.topic.as_deref(), wanted.key.as_deref()),
        i64::from(query.limit) + 1,
    );
    let rows = stored::with_key_or_id(database, key, &ids, query.contents, limit).await?;
    let mut all = Vec::new();
    for row in rows.iter().rev() {
        let stored = Stored::from_row(row)?;
        let parts = Parts {
            topic: &stored.position.topic,
            key: row.named("key")?,
            headers: row.named("headers")?,
            payload: query.contents.then_some(row.named("payload")?),
        };
        let time = stored.position.time.and_then(time_from_millis);
        let time = time.unwrap_or(UNIX_EPOCH);
        let mut found = Found::new(parts, Some(stored.id.seen.as_bytes()), time);
        found.consumer_ids = vec![(stored.consumer, stored.id)];
        found.position = Some(stored.position);
        all.push(found);
    }
    Ok((all, rows.len() > query.limit as usize))
}

/// The rows of these records, and of their copies.
pub(super) async fn of_records(database: &Database, found: &[Found]) -> Result<Vec<Stored>> {
    let positions = found.iter().filter_map(|found| found.position.as_ref());
    let places = positions
        .map(|at| (&*at.topic, at.partition, at.offset))
        .collect();
    let ids = found.iter().flat_map(|found| &found.consumer_ids);
    let ids: Vec<_> = ids
        .flat_map(|(_, id)| id.bare().into_iter().chain([id.stored.clone()]))
        .collect();
    let rows = stored::with_place_or_id(database, places, &ids).await?;
    rows.iter().map(Stored::from_row).collect()
}

/// The detail of a rerun's step.
pub(super) fn of_rerun(rerun: Uuid, what: &str) -> String {
    match what {
        "" => format!("rerun {rerun}"),
        _ => format!("rerun {rerun}: {what}"),
    }
}

impl Stored {
    fn from_row(row: &Row) -> Result<Self> {
        let state = StepState::from_stored(row.named("state")?);
        let (number, rerun): (i64, _) = (row.named("seq")?, row.named("rerun")?);
        let reason = row.named::<Option<String>>("signed_reason")?;
        let detail = match (state, row.named::<Option<i64>>("failed_ahead")?) {
            (StepState::Waiting, Some(ahead)) => {
                format!("it waits behind the failed message {ahead} of its key")
            }
            (StepState::Waiting, None) if row.named("in_doubt")? => "its effect was begun".into(),
            (StepState::Waiting, None) => "it is queued".into(),
            _ => reason.unwrap_or(format!("set aside as {number}")),
        };
        let step = Step {
            error: row.named("error")?,
            detail: Some(match rerun {
                Some(rerun) => of_rerun(rerun, &detail),
                None => detail,
            }),
            ..Step::new(Place::Consumer, state, Some(row.named("at")?))
        };
        Ok(Self {
            consumer: row.named("consumer")?,
            id: ConsumerId {
                seen: row
                    .named::<Option<&[u8]>>("handler_id")?
                    .unwrap_or(row.named("id")?)
                    .to_vec()
                    .into(),
                stored: row.named("id")?,
            },
            position: Position {
                topic: row.named("topic")?,
                partition: row.named("partition")?,
                offset: row.named("kafka_offset")?,
                time: row.named("message_time")?,
            },
            rerun,
            step,
        })
    }
}
