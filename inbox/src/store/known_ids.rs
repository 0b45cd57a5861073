//! What operators read in the table `inbox`. The claims that write it are in `ids`.

use oncebox_core::Row;

use super::{runner::Runner, set_aside::stored};

/// The recursion jumps from name to name in the primary key, instead of reading every id.
const CONSUMERS: &str = "
    with recursive found as (
        select min(consumer) as name from {schema}.inbox
        union all
        select (select min(consumer) from {schema}.inbox where consumer > name)
        from found where name is not null
    )
    select name from found where name is not null";

/// The names of the consumers that remember any id.
pub async fn consumers<R: Runner>(runner: &R) -> Result<Vec<String>, R::Error> {
    runner.values(CONSUMERS, &[]).await
}

/// Each `consumer` that has handled the message with this stored id, and its `handled_at`.
pub async fn handled<R: Runner>(runner: &R, id: &[u8]) -> Result<Vec<Row>, R::Error> {
    let sql = format!(
        "select consumer, handled_at from {{schema}}.inbox where consumer = any ($1) and id = $2
            and not exists (select from ({}) as stored where id = $2 and consumer = inbox.consumer)",
        stored::all()
    );
    runner.rows(&sql, &[&consumers(runner).await?, &id]).await
}
