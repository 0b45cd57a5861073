//! An operator's side of the table `inbox_gaps`: listing gaps, and deciding about them.

use oncebox_core::{Params, Row};

use crate::store::{history::Reason, runner::Runner};

/// Whether a gap stops its partition.
pub(in crate::store) const STOPS: &str = "(cause = 'corrupt' and end_offset is null)";

/// The rows that parameters 1 to 3 select.
const SELECTED: &str = "($1 is null or consumer = $1) and ($2 is null or topic = $2)
    and (cardinality($3) = 0 or id = any($3))";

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

/// Which gaps a statement acts on. Each condition narrows it.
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
            from {{schema}}.inbox_gaps where {SELECTED} and ($4 or {}) order by stopped desc, id desc limit $5",
            is_open()
        );
        self.run(runner, &sql, &[&all, &i64::from(limit)]).await
    }

    /// Acknowledges the gaps that are `stopped`, or those that are not. Returns how many.
    pub async fn acknowledge<R: Runner>(
        self,
        runner: &R,
        stopped: bool,
        reason: Reason<'_>,
    ) -> Result<u64, R::Error> {
        let sql = format!(
            "update {{schema}}.inbox_gaps set acknowledged_at = now(), acknowledged_by = session_user, reason = $5
            where {SELECTED} and acknowledged_at is null and {STOPS} = $4 returning {{schema}}.inbox_enter(null, null)"
        );
        let more: Params = &[&stopped, &reason.text()];
        Ok(self.run(runner, &sql, more).await?.len() as u64)
    }

    /// The consumer reads a stopped partition again once its row is gone.
    pub async fn retry<R: Runner>(self, runner: &R) -> Result<u64, R::Error> {
        let sql = format!(
            "delete from {{schema}}.inbox_gaps where {SELECTED} and {STOPS} returning {{schema}}.inbox_enter(null, null)"
        );
        Ok(self.run(runner, &sql, &[]).await?.len() as u64)
    }

    async fn run<R: Runner>(
        self,
        runner: &R,
        sql: &str,
        more: Params<'_>,
    ) -> Result<Vec<Row>, R::Error> {
        let selected: Params = &[&self.consumer, &self.topic, &self.ids];
        runner.rows(sql, &[selected, more].concat()).await
    }
}
