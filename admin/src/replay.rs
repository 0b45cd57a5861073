//! Staging kept events again.

use oncebox_core::Param;
use oncebox_inbox::store::Runner;

use crate::{
    actions::{
        counted::{Found, Target},
        steps::Steps,
    },
    database::Database,
    error::{Error, Result},
    filter::Filter,
    store::kept,
    words,
};

/// The parameters that select kept events, and then `more`.
fn params<'a>(filter: &'a Filter, more: &[&'a dyn Param]) -> Vec<&'a dyn Param> {
    let own: &[&dyn Param] = &[&filter.topic, &filter.key, &filter.since, &filter.until];
    [own, more].concat()
}

/// Also returns the number of the last event, since those that are published later are no part of it.
pub(crate) async fn count(database: &Database, filter: &Filter) -> Result<(Found, i64)> {
    let (mut topics, mut total, mut last_number) = (Vec::new(), 0, None::<i64>);
    for row in database.rows(&kept::survey(), &params(filter, &[])).await? {
        let events = row.named::<i64>("count")? as usize;
        let (key, detail) = (filter.key.as_deref(), words::count(events, "event"));
        topics.push(Target::new(
            "kept events",
            row.named("topic")?,
            key,
            &detail,
        ));
        (total, last_number) = (total + events, last_number.max(row.named("last_number")?));
    }
    let none =
        "no kept event matches: the relay keeps events only while it runs with --keep-published";
    let last_number = last_number.ok_or_else(|| Error::not_found(none))?;
    Ok((Found::new(total, topics), last_number))
}

pub(crate) async fn change(
    database: &Database,
    filter: &Filter,
    last: i64,
    steps: &mut Steps<'_>,
) -> Result<()> {
    (database.rows(kept::NOTE_REPLAY, &params(filter, &[&last]))).await?;
    let mut copied_to = Some(0i64);
    while let Some(after) = copied_to.filter(|after| *after < last) {
        let step = async {
            let params = params(filter, &[&after, &last]);
            let row = database.row(&kept::replay_step(), &params).await?;
            copied_to = row.named("last_number")?;
            Ok(row.named::<i64>("count")?.unsigned_abs())
        };
        steps.take(0, step).await?;
    }
    Ok(())
}
