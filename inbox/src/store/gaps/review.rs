//! An operator's side of the table `inbox_gaps`: listing gaps, and deciding about them.

use oncebox_core::{Params, Row};

use crate::store::{runner::Runner, set_aside::failed::Decision};

/// Whether a gap stops its partition.
pub(in crate::store) const STOPS: &str = "(cause = 'corrupt' and end_offset is null)";

/// Whether a gap waits for an operator, or for the consumer to skip it.
fn is_open() -> String {
    format!("(acknowledged_at is null or {STOPS})")
}

/// One consumer's open gaps of one cause.
#[derive(Debug)]
pub struct Open {
    pub consumer: String,
    pub cause: String,
    pub count: i64,
}

pub async fn count_open<R: Runner>(
    runner: &R,
    consumer: Option<&str>,
) -> Result<Vec<Open>, R::Error> {
    let sql = format!(
        "select consumer, cause, count(*) from {{schema}}.inbox_gaps
        where ($1 is null or consumer = $1) and {} group by 1, 2",
        is_open()
    );
    let open = |row: &Row| {
        Ok(Open {
            consumer: row.named("consumer")?,
            cause: row.named("cause")?,
            count: row.named("count")?,
        })
    };
    let rows = runner.rows(&sql, &[&consumer]).await?;
    rows.iter().map(open).collect()
}

/// Which gaps to list. Each condition narrows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope<'a> {
    pub consumer: Option<&'a str>,
    pub topic: Option<&'a str>,
    /// Empty for any.
    pub ids: &'a [i64],
}

impl Scope<'_> {
    /// The open gaps, or `all`. Stopped partitions come first, so that no limit hides one.
    pub async fn list<R: Runner>(
        self,
        runner: &R,
        all: bool,
        limit: u32,
    ) -> Result<Vec<Row>, R::Error> {
        let sql = format!(
            "select *, date_part('epoch', now() - found_at) as seconds, {STOPS} as stopped, count(*) over ()
            from {{schema}}.inbox_gaps
            where ($1 is null or consumer = $1) and ($2 is null or topic = $2)
                and (cardinality($3) = 0 or id = any($3)) and ($4 or {})
            order by stopped desc, id desc limit $5",
            is_open()
        );
        let params: Params = &[
            &self.consumer,
            &self.topic,
            &self.ids,
            &all,
            &i64::from(limit),
        ];
        runner.rows(&sql, params).await
    }
}

/// Some gaps' ids, their first and end offsets, and whether each is acknowledged.
type Extents = (Vec<i64>, Vec<i64>, Vec<Option<i64>>, Vec<bool>);

/// Acts on the gaps that are still as they were, and returns how many. A discard acknowledges them,
/// which has the consumer skip one that stops its partition. It reads that again once its row is gone.
pub async fn decide<R: Runner>(
    runner: &R,
    (ids, firsts, ends, acknowledged): Extents,
    decision: Decision<'_>,
) -> Result<u64, R::Error> {
    let (change, reason) = match decision {
        Decision::Retry => ("delete from {schema}.inbox_gaps where", None),
        Decision::Discard(reason) => (
            "update {schema}.inbox_gaps set acknowledged_at = now(), reason = $4,
                acknowledged_by = concat_ws(', as ', $5, session_user) where acknowledged_at is null and",
            Some(reason.text()),
        ),
    };
    let sql = format!(
        "{change} id = any ($1) and (id, first_offset, coalesce(end_offset, -1), acknowledged_at is not null) in (
            select id, first, coalesce(last, -1), seen from unnest($1, $2, $3, $6) as counted (id, first, last, seen))
        returning {{schema}}.inbox_enter(null, null)"
    );
    let params: Params = &[
        &ids,
        &firsts,
        &ends,
        &reason,
        &runner.author().actor,
        &acknowledged,
    ];
    Ok(runner.rows(&sql, params).await?.len() as u64)
}
