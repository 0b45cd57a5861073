//! The names that consumers go by.

use crate::{
    database::Database,
    error::{Error, Result},
    text::printable,
};

/// The recursion jumps from name to name in the primary key, instead of reading every id.
const WITH_IDS: &str = "
    with recursive found as (
        select min(consumer) as name from {schema}.inbox
        union all
        select (select min(consumer) from {schema}.inbox where consumer > name)
        from found where name is not null
    )
    select name from found where name is not null";

const OTHERS: &str = "
    select consumer from {schema}.inbox_offsets
    union select consumer from {schema}.inbox_discarded";
const REPORTED: &str = "select consumer from {schema}.inbox_consumer";

pub(crate) async fn with_ids(database: &Database) -> Result<Vec<String>> {
    database.query_texts(WITH_IDS).await
}

/// Every name of which the tables have a trace, in order.
pub(crate) async fn all(database: &Database) -> Result<Vec<String>> {
    let mut names = with_ids(database).await?;
    names.extend(database.query_texts(OTHERS).await?);
    // A role with the grants of release 1 may not read these.
    names.extend(database.query_texts(REPORTED).await.unwrap_or_default());
    names.sort();
    names.dedup();
    Ok(names)
}

/// Fails with the names that exist, unless `name` is one.
pub(crate) async fn check(database: &Database, name: &str) -> Result<()> {
    let names = all(database).await?;
    if names.iter().any(|known| known == name) {
        return Ok(());
    }
    let known = match names.iter().map(printable).collect::<Vec<_>>().join(", ") {
        list if list.is_empty() => format!("the schema \"{}\" has none yet", database.schema),
        list => format!("the consumers are {list}"),
    };
    Err(Error::not_found(format!(
        "no consumer is called {name:?}: {known}"
    )))
}
