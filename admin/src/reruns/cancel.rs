//! Stops a rerun, and takes back the messages that have not run.

use oncebox_inbox::store::{reruns::requests, set_aside::queued};
use uuid::Uuid;

use super::status::Rerun;
use crate::{
    actions::{
        counted::{Found, Target},
        steps::Steps,
    },
    database::Database,
    error::{Error, Result},
    filter::Filter,
};

pub(crate) async fn count(database: &Database, filter: &Filter) -> Result<(Found, Uuid)> {
    let id = filter
        .id
        .as_ref()
        .and_then(|id| id.to_string().trim().parse().ok());
    let wrong = || Error::invalid("give the consumer, and the id of its rerun, which is a UUID");
    let (consumer, id) = filter.consumer.as_ref().zip(id).ok_or_else(wrong)?;
    let rerun = Rerun::read(database, consumer, id).await?;
    let (topic, key) = (rerun.filter.topic.as_deref(), rerun.filter.key.as_deref());
    let target = Target::new(&id.to_string(), topic.unwrap_or("any"), key, &rerun.message);
    Ok((
        Found::new((rerun.queued + rerun.held) as usize, [target]),
        id,
    ))
}

pub(crate) async fn change(
    database: &Database,
    id: Uuid,
    steps: &mut Steps<'_>,
    ended_search: &mut bool,
) -> Result<()> {
    let end = async {
        *ended_search = requests::end_search(database, id).await?;
        Ok(0)
    };
    steps.take(0, end).await?;
    while steps.take(0, queued::take_back(database, id)).await? > 0 {}
    Ok(())
}
