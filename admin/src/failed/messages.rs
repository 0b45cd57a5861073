//! Lists, retries and discards what a consumer has set aside.

use oncebox_inbox::{
    Selection,
    store::{
        Runner,
        history::Reason,
        set_aside::{
            failed::{self, Decision},
            stored::{self, List},
        },
    },
};
use serde_json::json;

use super::{
    behind::Behind,
    causes::{self, FailureCause},
    chosen::{Choice, Chosen},
    filter::FailedFilter,
    message::{SetAsideDetails, SetAsideSummary},
};
use crate::{
    database::Database,
    error::{Error, Result},
    listing::Page,
    pool::Pool,
    progress::{Progress, STEP},
    text::printable,
};

/// One consumer's failures. [`Admin::failed_messages`](crate::Admin::failed_messages) makes it.
#[derive(Clone, Copy)]
pub struct FailedMessages<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) consumer: &'a str,
}

impl FailedMessages<'_> {
    /// Set-aside messages, oldest first; or discarded ones.
    pub async fn list(self, filter: FailedFilter) -> Result<Page<SetAsideSummary>> {
        let database = &*self.pool.get().await?;
        let ids = self
            .matching(database, &filter, &filter.page_clause())
            .await?;
        let page = Page::new(ids, filter.limit.0);
        let (list, selection) = (
            (self.consumer, list_of(&filter)),
            Selection::ids(page.items),
        );
        let messages = failed::list(database, list, &selection, filter.limit.0, false).await?;
        Ok(Page {
            items: messages.into_iter().map(SetAsideSummary::new).collect(),
            more: page.more,
        })
    }

    /// The same messages, counted by what went wrong, with the commonest first.
    pub async fn by_cause(self, filter: FailedFilter) -> Result<Page<FailureCause>> {
        let database = self.pool.get().await?;
        causes::list(&database, &source(&filter), &filter, &[&self.consumer]).await
    }

    /// One set-aside or discarded message, with its headers and payload.
    pub async fn show(self, id: i64) -> Result<SetAsideDetails> {
        let (database, selection) = (&*self.pool.get().await?, Selection::ids([id]));
        for list in [List::Failed, List::Discarded] {
            let found = failed::list(database, (self.consumer, list), &selection, 1, true);
            if let Some(message) = found.await?.pop() {
                return Ok(SetAsideDetails::new(message));
            }
        }
        Err(self.unknown(id))
    }

    /// The later messages of a set-aside message's key.
    pub async fn behind(self, id: i64) -> Result<Behind> {
        Behind::from_row(&stored::behind(&*self.pool.get().await?, self.consumer, id).await?)
    }

    /// Counts the messages for a retry or a discard, and changes nothing.
    pub async fn choose(self, choice: impl Into<Choice<i64>>) -> Result<Chosen<i64>> {
        let choice = choice.into();
        choice.check()?;
        let database = &*self.pool.get().await?;
        let mut ids = match choice {
            Choice::Ids(ids) => ids,
            Choice::Matching(filter) => {
                let ids = self.matching(database, &filter, "").await?;
                return Ok(Chosen::of_ids(ids, filter.to_json()));
            }
        };
        if let Some(id) = failed::find_unknown(database, self.consumer, &ids).await? {
            return Err(self.unknown(id));
        }
        ids.sort_unstable();
        ids.dedup();
        let selection = json!({ "ids": ids });
        Ok(Chosen::of_ids(ids, selection))
    }

    /// Has the running consumer try again, and returns how many messages. The rest of each key
    /// follows in order.
    ///
    /// It works in steps. After an error, or if this future is dropped, the earlier steps stay done.
    pub async fn retry(
        self,
        chosen: &Chosen<i64>,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<u64> {
        self.decide(chosen, Decision::Retry, progress).await
    }

    /// Gives messages up, in steps, and returns how many. The rest of each key goes on, and copies
    /// are kept.
    pub async fn discard(
        self,
        chosen: &Chosen<i64>,
        reason: &str,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<u64> {
        let decision = Decision::Discard(Reason::new(reason)?);
        self.decide(chosen, decision, progress).await
    }

    async fn decide(
        self,
        chosen: &Chosen<i64>,
        decision: Decision<'_>,
        mut progress: impl FnMut(Progress),
    ) -> Result<u64> {
        if chosen.ids.is_empty() {
            let what = match chosen.selection["topic"].as_str() {
                Some(topic) => format!("nothing from topic {topic:?} is set aside that matches"),
                None => "nothing is set aside that matches".to_owned(),
            };
            let command = self.list_command();
            return Err(Error::not_found(format!("{what}: see `{command}`")));
        }
        let database = &*self.pool.get().await?;
        let action = decision.action(chosen.selection.clone()).of(self.consumer);
        let begun = action.begin(database).await?;
        let (mut done, total) = (0, chosen.count());
        for step in chosen.ids.chunks(STEP) {
            progress(Progress { done, total });
            let selection = Selection::ids(step.iter().copied());
            done += failed::decide(database, self.consumer, &selection, decision, None).await?;
            begun.count(done).await?;
        }
        progress(Progress { done, total });
        begun.finish(done).await
    }

    /// The ids of the messages that match, in the order of their list.
    async fn matching(
        self,
        database: &Database,
        filter: &FailedFilter,
        page: &str,
    ) -> Result<Vec<i64>> {
        let (rows, order) = (filter.apply_to(&source(filter)), list_of(filter).order());
        let sql = format!("select array(select seq {rows} order by {order} {page})");
        database
            .value(&sql, &filter.params(&[&self.consumer]))
            .await
    }

    fn unknown(self, id: i64) -> Error {
        let command = self.list_command();
        Error::not_found(format!(
            "no failed message has the id {id}: see `{command}`"
        ))
    }

    fn list_command(self) -> String {
        let arguments = format!("failed list --consumer {}", printable(self.consumer));
        self.pool.schema().command(&arguments)
    }
}

fn list_of(filter: &FailedFilter) -> List {
    match filter.discarded {
        true => List::Discarded,
        false => List::Failed,
    }
}

/// The messages of the consumer in `$6`, as [`FailedFilter::apply_to`] takes them.
fn source(filter: &FailedFilter) -> String {
    let list = list_of(filter).query();
    format!(
        "select seq, topic, key, coalesce(error, '') as error, at from ({list}) as listed where consumer = $6"
    )
}
