//! The names that consumers go by.

use std::collections::BTreeSet;

use oncebox_inbox::store::{
    known_ids,
    set_aside::stored::{self, List},
};

use super::settings::Settings;
use crate::{
    database::Database,
    error::{Error, Result},
    text::printable,
};

/// Fails with the names that exist, unless the tables have a trace of `name`.
pub(crate) async fn check(database: &Database, name: &str) -> Result<()> {
    let mut names = BTreeSet::from_iter(known_ids::consumers(database).await?);
    names.extend(stored::consumers(database, List::Discarded).await?);
    let of_kafka = Settings::read(database, None).await?;
    names.extend(of_kafka.into_iter().map(|consumer| consumer.name));
    if names.contains(name) {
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
