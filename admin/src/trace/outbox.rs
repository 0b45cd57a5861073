//! Finds events among the timers, the pending and discarded events, and the kept ones.

use oncebox_core::{Params, Row};
use oncebox_inbox::store::Runner;
use uuid::Uuid;

use super::{
    found::{Found, Parts, Wanted},
    query::TraceQuery,
    timeline::{Place, Step, StepState},
};
use crate::{
    database::Database,
    error::Result,
    store::{holds, kept, outbox, timers, traced::Traced},
};

/// In the order in which an event moves, so that none slips between two of them.
const TABLES: [Traced; 4] = [timers::TRACED, outbox::TRACED, holds::TRACED, kept::TRACED];

/// The value of the header `first_cause`, which follows its name and its length.
const FIRST_CAUSE: &str = "(
    select substring(headers from place + 19 for
        greatest(('x' || encode(substring(headers from place + 15 for 4), 'hex'))::bit(32)::integer, 0))
    from position(int4send(11) || 'first_cause'::bytea in headers) as place where place > 0)";

/// Also returns whether a table has more than the limit.
pub(super) async fn find(
    database: &Database,
    wanted: &Wanted,
    query: &TraceQuery,
) -> Result<(Vec<Found>, bool)> {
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
    let (mut found, mut more) = (Vec::new(), false);
    for table in TABLES {
        let (step, from, order) = (table.step, table.from, table.newest_first);
        let sql = format!(
            "select id, topic, key, headers, case when $5 then payload end as payload, {step} from {from}
            where ($1 is null or topic = $1)
                and (key = $2 or id = any ($3) or cardinality($4) > 0 and {FIRST_CAUSE} = any ($4))
            order by {order} limit $6"
        );
        let rows = database.rows(&sql, params).await?;
        more |= rows.len() > query.limit as usize;
        for row in rows.iter().rev() {
            found.push(from_row(row, query)?);
        }
    }
    Ok((found, more))
}

fn from_row(row: &Row, query: &TraceQuery) -> Result<Found> {
    let parts = Parts {
        topic: row.named("topic")?,
        key: row.named("key")?,
        headers: row.named::<Option<&[u8]>>("headers")?.unwrap_or_default(),
        payload: query.contents.then_some(row.named("payload")?),
    };
    let (id, time) = (row.named::<Uuid>("id")?.to_string(), row.named("at")?);
    let (state, with_topic) = match row.named("state")? {
        "held_topic" => (StepState::Held, true),
        name => (StepState::from_stored(name), false),
    };
    let step = Step {
        with_topic,
        error: row.named("error")?,
        detail: row.named("detail")?,
        ..Step::new(Place::Outbox, state, Some(time))
    };
    Ok(Found::new(parts, Some(id.as_bytes()), row.named("time")?).with_step(step))
}
