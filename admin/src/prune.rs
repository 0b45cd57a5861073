//! Forgetting expired message ids. The inbox does the work.

use oncebox_inbox::Inbox;
use serde::Serialize;

use crate::{
    database::Database,
    error::{Error, Result},
};

/// Jumps from name to name in the primary key, instead of reading every id.
const CONSUMERS: &str = "
    with recursive found as (
        select min(consumer) as name from {schema}.inbox
        union all
        select (select min(consumer) from {schema}.inbox where consumer > name)
        from found where name is not null
    )
    select name from found where name is not null";

/// What pruning did for one consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// How many ids were forgotten.
    pub ids: u64,
    /// A topic that the consumer has not caught up with for over an hour. No further ids expire
    /// until it has, or until [`Admin::forget_topic`](crate::Admin::forget_topic).
    pub held_back_by: Option<String>,
}

pub(crate) async fn prune(inbox: &Inbox) -> Result<Pruned> {
    let pruned = inbox.prune().await?;
    Ok(Pruned {
        ids: pruned.ids,
        held_back_by: pruned.held_back_by,
    })
}

pub(crate) async fn consumers_with_ids(database: &Database) -> Result<Vec<String>> {
    database.query_texts(CONSUMERS).await
}

pub(crate) async fn forget_topic(inbox: &Inbox, consumer: &str, topic: &str) -> Result<()> {
    match inbox.forget_topic(topic).await? {
        true => Ok(()),
        false => Err(Error::not_found(format!(
            "consumer {consumer:?} has never read the topic {topic:?}"
        ))),
    }
}
