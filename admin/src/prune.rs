//! Forgetting expired message ids. The inbox does the work.

use serde::Serialize;
use serde_json::json;

use crate::{
    error::{Error, Result},
    history::record::Action,
    pool::Pool,
};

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

pub(crate) async fn prune(pool: &Pool, consumer: &str) -> Result<Pruned> {
    let database = pool.get().await?;
    let action = Action::new("prune", json!({})).of(consumer);
    let begun = pool.author.begin(&database, action).await?;
    let pruned = pool.inbox_unchecked(consumer).prune().await?;
    begun.finish(pruned.ids).await?;
    Ok(Pruned {
        ids: pruned.ids,
        held_back_by: pruned.held_back_by,
    })
}

pub(crate) async fn forget_topic(pool: &Pool, consumer: &str, topic: &str) -> Result<()> {
    let database = pool.get().await?;
    let action = Action::new("prune", json!({ "forget_topic": topic })).of(consumer);
    let forget = async {
        let was_read = pool.inbox_unchecked(consumer).forget_topic(topic).await?;
        Ok(was_read.into())
    };
    match pool.author.record(&database, action, forget).await? > 0 {
        true => Ok(()),
        false => Err(Error::not_found(format!(
            "consumer {consumer:?} has never read the topic {topic:?}"
        ))),
    }
}
