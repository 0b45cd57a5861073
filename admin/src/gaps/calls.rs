//! Lists gaps.

use oncebox_inbox::store::gaps::review::Scope;

use super::gap::GapList;
use crate::{error::Result, filter::Filter, pool::Pool};

pub(crate) const CONDITIONS: &str = "consumer topic all";

/// The consumers' gaps. [`Admin::gaps`](crate::Admin::gaps) makes it.
#[derive(Clone, Copy)]
pub struct Gaps<'a> {
    pub(crate) pool: &'a Pool,
}

impl Gaps<'_> {
    /// Those that wait for an operator: stopped partitions first, then the newest. The filter may
    /// have a consumer, a topic and `all`.
    pub async fn list(self, filter: Filter) -> Result<GapList> {
        filter.allow(CONDITIONS)?;
        let scope = Scope {
            consumer: filter.consumer.as_deref(),
            topic: filter.topic.as_deref(),
            ids: &[],
        };
        GapList::read(
            &*self.pool.get().await?,
            scope,
            filter.all,
            filter.most().max(1),
        )
        .await
    }
}
