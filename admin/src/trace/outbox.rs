//! Finds events among the timers, the pending and discarded events, and the kept ones.

use oncebox_core::{Params, Row};
use uuid::Uuid;

use super::{
    found::{Found, Parts, Wanted},
    query::TraceQuery,
    timeline::{Place, Step, StepState},
};
use crate::{database::Database, error::Result};

/// Each has the state, its time, the error, a detail and the event's own time; and then the table
/// and its order. They are read in the order in which an event moves, so that none slips between.
const TABLES: [(&str, &str, &str); 4] = [
    (
        "'scheduled', due_at, null, 'as ' || name, due_at",
        "{schema}.outbox_timer",
        "due_at desc, seq desc",
    ),
    (
        "case when coalesce(hold.error, topic_error) is null then 'pending' else 'held' end, staged_at,
        coalesce(hold.error, topic_error),
        case when hold.held_seq < event.seq then 'behind ' || hold.held_id
            when hold.error is null and topic_error is not null then 'with its whole topic' end, staged_at",
        "{schema}.outbox as event
        left join lateral (
            select seq as held_seq, id as held_id, error from {schema}.outbox_held_event as held
            where held.seq = event.seq or held.topic collate \"C\" = event.topic and held.seq < event.seq
                and substr(held.key, 1, 1024) = substr(event.key, 1, 1024) and held.key = event.key
            order by held.seq = event.seq desc, held.seq limit 1) as hold on true
        left join (select topic, error as topic_error from {schema}.outbox_held_topic) as topics using (topic)",
        "seq desc",
    ),
    (
        "'discarded', discarded_at, error, reason || ' (' || discarded_by || ')', staged_at",
        "{schema}.outbox_discarded",
        "number desc",
    ),
    (
        "'published', published_at, null, null, staged_at",
        "(select * from {schema}.outbox_published where published_at >= $7) as kept",
        "number desc",
    ),
];

/// The value of the header `first_cause`, which follows its name and its length.
const FIRST_CAUSE: &str = r"(
    select substring(headers from place + 19 for
        greatest(('x' || encode(substring(headers from place + 15 for 4), 'hex'))::bit(32)::integer, 0))
    from position('\x0000000b66697273745f6361757365'::bytea in headers) as place where place > 0)";

/// Returns one more than the limit from a table that has more.
pub(super) async fn find(
    database: &Database,
    wanted: &Wanted,
    query: &TraceQuery,
) -> Result<Vec<Found>> {
    let ids = wanted
        .ids
        .iter()
        .filter_map(|id| Uuid::try_parse_ascii(id).ok());
    let ids: Vec<_> = ids.collect();
    let first_causes: Vec<_> = wanted.first_causes.iter().collect();
    let params: Params = &[
        &wanted.topic,
        &wanted.key,
        &ids,
        &first_causes,
        &query.contents,
        &(i64::from(query.limit) + 1),
        &query.since,
    ];
    let mut found = Vec::new();
    for (step, table, order) in TABLES {
        let sql = format!(
            "select id, topic, key, headers, case when $5 then payload end, {step} from {table}
            where ($1 is null or topic = $1)
                and (key = $2 or id = any ($3) or cardinality($4) > 0 and {FIRST_CAUSE} = any ($4))
            order by {order} limit $6"
        );
        for row in database.query(&sql, params).await?.iter().rev() {
            found.push(from_row(row, query)?);
        }
    }
    Ok(found)
}

fn from_row(row: &Row, query: &TraceQuery) -> Result<Found> {
    let parts = Parts {
        topic: row.get(1)?,
        key: row.get(2)?,
        headers: row.get::<Option<&[u8]>>(3)?.unwrap_or_default(),
        payload: query.contents.then_some(row.get(4)?),
    };
    let (id, time) = (row.get::<Uuid>(0)?.to_string(), row.get(6)?);
    let state = StepState::from_stored(row.get(5)?);
    let step = Step {
        error: row.get(7)?,
        detail: row.get(8)?,
        ..Step::new(Place::Outbox, state, Some(time))
    };
    Ok(Found::new(parts, Some(id.as_bytes()), row.get(9)?).with_step(step))
}
