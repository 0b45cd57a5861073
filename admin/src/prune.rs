//! Forgetting expired message ids. The inbox's store does the work.

use oncebox_core::Witness;
use oncebox_inbox::{
    Pruned,
    store::{check_name, history::Entry, offsets::progress, pruning},
};
use serde_json::json;

use crate::{
    database::Database,
    error::{Error, Result},
};

pub(crate) async fn prune(database: &Database, consumer: &str) -> Result<Pruned> {
    check_name(consumer)?;
    let action = Entry::new("prune", json!({})).of(consumer);
    let begun = action.begin(database).await?;
    let (witness, mut place) = (Witness::default(), pruning::Place::default());
    let pruned = pruning::prune(database, consumer, &witness, &mut place).await?;
    begun.finish(pruned.ids).await?;
    Ok(pruned)
}

pub(crate) async fn forget_topic(database: &Database, consumer: &str, topic: &str) -> Result<()> {
    check_name(consumer)?;
    let action = Entry::new("prune", json!({ "forget_topic": topic })).of(consumer);
    let begun = action.begin(database).await?;
    let was_read = progress::forget_topic(database, consumer, topic).await?;
    begun.finish(was_read.into()).await?;
    was_read.then_some(()).ok_or_else(|| {
        Error::not_found(format!(
            "consumer {consumer:?} has never read the topic {topic:?}"
        ))
    })
}
