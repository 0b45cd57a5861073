//! Listing and finding timers.

use std::{collections::HashMap, sync::Arc};

use oncebox_core::{Param, Row};
use oncebox_inbox::store::Runner;
use uuid::Uuid;

use super::timer::{ScheduledTimer, TimerDetails};
use crate::{
    database::Database,
    error::{Error, Result},
    filter::Filter,
    listing::Page,
    pool::Pool,
    store::timers,
};

pub(crate) const CONDITIONS: &str = "topic key name overdue";

/// The timers that have not fired. From [`Admin::timers`](crate::Admin::timers).
pub struct Timers<'a> {
    pub(crate) pool: &'a Pool,
}

impl Timers<'_> {
    /// In the order in which they fire. The filter may have a topic, a key, a name's start and `overdue`.
    pub async fn list(&self, filter: Filter) -> Result<Page<ScheduledTimer>> {
        filter.allow(CONDITIONS)?;
        let sql = timers::list(&filter.page_clause());
        let rows = self.pool.get().await?.rows(&sql, &params(&filter)).await?;
        Page::of_rows(&rows, filter.most(), ScheduledTimer::from_row)
    }

    /// One timer, with its headers and payload. Finding one by its event's id reads all timers.
    pub async fn show(&self, name_or_id: &str) -> Result<TimerDetails> {
        let mut rows = find(&*self.pool.get().await?, &[name_or_id.to_owned()], true).await?;
        TimerDetails::from_row(&*rows.remove(0).ok_or_else(|| {
            Error::not_found(format_args!(
                "no timer has the name or id {name_or_id:?}: it has fired or been cancelled, or was never set"
            ))
        })?)
    }
}

pub(super) fn params(filter: &Filter) -> [&dyn Param; 4] {
    [&filter.topic, &filter.key, &filter.name, &filter.overdue]
}

/// The row of each of `given`, if it has one.
pub(super) async fn find(
    database: &Database,
    given: &[String],
    with_contents: bool,
) -> Result<Vec<Option<Arc<Row>>>> {
    // A name can look like an id, so names come first.
    let (mut by_name, mut by_id) = (HashMap::<String, _>::new(), HashMap::<Uuid, _>::new());
    for row in (database.rows(&timers::find_by("name"), &[&given, &with_contents])).await? {
        by_name.insert(row.named("name")?, Arc::new(row));
    }
    let as_id = |text: &String| text.trim().parse::<Uuid>().ok();
    let unnamed = given.iter().filter(|text| !by_name.contains_key(*text));
    let ids: Vec<_> = unnamed.filter_map(as_id).collect();
    if !ids.is_empty() {
        for row in (database.rows(&timers::find_by("id"), &[&ids, &with_contents])).await? {
            by_id.insert(row.named("id")?, Arc::new(row));
        }
    }
    let row = |text: &String| {
        by_name
            .get(text)
            .or_else(|| by_id.get(&as_id(text)?))
            .cloned()
    };
    Ok(given.iter().map(row).collect())
}
