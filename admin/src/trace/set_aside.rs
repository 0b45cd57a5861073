//! Finds the messages that consumers have set aside or discarded. These are kept whole, so they
//! show even if Kafka no longer has them.

use std::time::{Duration, UNIX_EPOCH};

use oncebox_core::{Params, Row};
use oncebox_inbox::MessageId;

use super::{
    found::{Found, Parts, Position, Wanted},
    query::TraceQuery,
    timeline::{Place, Step, StepState},
};
use crate::{consumers::settings::ConsumerId, database::Database, error::Result};

const ROWS: &str = "
    select consumer, coalesce(handler_id, id), topic, partition, kafka_offset, message_time, key, headers,
        case when $1 then payload end, state, at, error, detail, rerun is not null, seq, id
    from (
        select consumer, id, handler_id, topic, partition, kafka_offset, message_time, key, headers, payload, rerun, seq,
            case when busy_until > now() then 'waiting' else state end as state, set_aside_at as at,
            case when busy_until <= now() then error end as error, null as detail
        from {schema}.inbox_set_aside
        union all
        select consumer, id, handler_id, topic, partition, kafka_offset, message_time, key, headers, payload, rerun, seq,
            'discarded', discarded_at, error, reason || ' (' || discarded_by || ')'
        from {schema}.inbox_discarded
    ) as stored";

pub(super) struct Stored {
    pub(super) consumer: String,
    pub(super) id: ConsumerId,
    pub(super) position: Position,
    pub(super) is_rerun: bool,
    pub(super) step: Step,
}

/// The wanted messages as records, without steps. Returns one more than the limit if there are more.
pub(super) async fn find(
    database: &Database,
    wanted: &Wanted,
    query: &TraceQuery,
) -> Result<Vec<Found>> {
    let sql = format!(
        "{ROWS} where ($2 is null or topic = $2) and (key = $3 or id = any ($4) or handler_id = any ($4)) order by seq desc limit $5"
    );
    let stored = |id: &Vec<u8>| MessageId::from(id).stored().into_owned();
    let ids: Vec<_> = wanted.ids.iter().map(stored).collect();
    let params: Params = &[
        &query.contents,
        &wanted.topic,
        &wanted.key,
        &ids,
        &(i64::from(query.limit) + 1),
    ];
    let mut all = Vec::new();
    for row in database.query(&sql, params).await?.iter().rev() {
        let stored = Stored::from_row(row)?;
        let parts = Parts {
            topic: &stored.position.topic,
            key: row.get(6)?,
            headers: row.get(7)?,
            payload: query.contents.then_some(row.get(8)?),
        };
        let since_1970 = Duration::from_millis(stored.position.time.unwrap_or(0).max(0) as u64);
        let time = UNIX_EPOCH.checked_add(since_1970).unwrap_or(UNIX_EPOCH);
        let mut found = Found::new(parts, Some(stored.id.seen.as_bytes()), time);
        found.consumer_ids = vec![(stored.consumer, stored.id)];
        found.position = Some(stored.position);
        all.push(found);
    }
    Ok(all)
}

/// The rows of these records, and of their copies.
pub(super) async fn of_records(database: &Database, found: &[Found]) -> Result<Vec<Stored>> {
    let sql = format!(
        "{ROWS} where (topic, partition, kafka_offset) in (select * from unnest($2, $3, $4))
            or id in (select unnest($5)) order by seq"
    );
    let positions = found.iter().filter_map(|found| found.position.as_ref());
    let (topics, partitions, offsets): (Vec<_>, Vec<_>, Vec<_>) = positions
        .map(|at| (&at.topic, at.partition, at.offset))
        .collect();
    let ids = found.iter().flat_map(|found| &found.consumer_ids);
    let ids: Vec<_> = ids
        .flat_map(|(_, id)| id.bare().into_iter().chain([id.stored.clone()]))
        .collect();
    let params: Params = &[&false, &topics, &partitions, &offsets, &ids];
    let rows = database.query(&sql, params).await?;
    rows.iter().map(Stored::from_row).collect()
}

impl Stored {
    fn from_row(row: &Row) -> Result<Self> {
        let (state, is_rerun) = (StepState::from_stored(row.get(9)?), row.get(13)?);
        let number: i64 = row.get(14)?;
        let detail = match (state, row.get::<Option<String>>(12)?) {
            (_, Some(reason)) => reason,
            (StepState::Waiting, _) => "it runs once the earlier messages of its key have".into(),
            _ => format!("set aside as {number}"),
        };
        let step = Step {
            error: row.get(11)?,
            detail: Some(if is_rerun {
                format!("its rerun: {detail}")
            } else {
                detail
            }),
            ..Step::new(Place::Consumer, state, Some(row.get(10)?))
        };
        Ok(Self {
            consumer: row.get(0)?,
            id: ConsumerId {
                seen: row.get::<Vec<u8>>(1)?.into(),
                stored: row.get(15)?,
            },
            position: Position {
                topic: row.get(2)?,
                partition: row.get(3)?,
                offset: row.get(4)?,
                time: row.get(5)?,
            },
            is_rerun,
            step,
        })
    }
}
