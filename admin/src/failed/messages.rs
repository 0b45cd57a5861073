//! Lists, retries and discards what a consumer has set aside.

use oncebox_core::Params;
use oncebox_inbox::Selection as InboxSelection;
use serde_json::json;

use super::{
    behind::Behind,
    causes::{self, FailureCause},
    chosen::{Choice, Chosen, STEP},
    filter::FailedFilter,
    message::{FailedMessage, MessageDetails},
};
use crate::{
    database::Database,
    error::{Error, Result},
    history::record::Action,
    listing::Page,
    pool::Pool,
    progress::Progress,
    selection::check_reason,
    text::printable,
};

const SET_ASIDE: &str = "
    select seq, topic, key, coalesce(error, '') as error, set_aside_at as at from {schema}.inbox_set_aside
    where consumer = $6 and state <> 'waiting' and busy_until < now()";
const DISCARDED: &str = "
    select seq, topic, key, coalesce(error, '') as error, discarded_at as at from {schema}.inbox_discarded
    where consumer = $6";
const NOT_FAILED: &str = "
    select given from unnest($2) as given where not exists (
        select from {schema}.inbox_set_aside
        where seq = given and consumer = $1 and state <> 'waiting' and busy_until < now())
    limit 1";
const CONSUMERS: &str =
    "select consumer from {schema}.inbox_set_aside where state <> 'waiting' group by 1 order by 1";

/// One consumer's failures. [`Admin::failed_messages`](crate::Admin::failed_messages) makes it.
#[derive(Clone, Copy)]
pub struct FailedMessages<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) consumer: &'a str,
}

impl FailedMessages<'_> {
    /// Set-aside messages, oldest first; or discarded ones.
    pub async fn list(self, filter: FailedFilter) -> Result<Page<FailedMessage>> {
        let (source, order) = match filter.discarded {
            true => (DISCARDED, "at desc, seq desc"),
            false => (SET_ASIDE, "seq"),
        };
        let rest = format!("order by {order} {}", filter.page_clause());
        let page = Page::new(self.ids(source, &filter, &rest).await?, filter.limit);
        let inbox = self.pool.inbox_unchecked(self.consumer);
        let selection = InboxSelection::ids(page.items).without_contents();
        let messages = match filter.discarded {
            true => inbox.discarded(&selection, filter.limit).await?,
            false => inbox.failed(&selection, filter.limit).await?,
        };
        Ok(Page {
            items: messages.into_iter().map(FailedMessage::new).collect(),
            more: page.more,
        })
    }

    /// The same messages, counted by what went wrong, with the commonest first.
    pub async fn by_cause(self, filter: FailedFilter) -> Result<Page<FailureCause>> {
        let source = if filter.discarded {
            DISCARDED
        } else {
            SET_ASIDE
        };
        let consumer: Params = &[&self.consumer];
        causes::list(&*self.pool.get().await?, source, &filter, consumer).await
    }

    /// One set-aside or discarded message, with its headers and payload.
    pub async fn show(self, id: i64) -> Result<MessageDetails> {
        let inbox = self.pool.inbox(self.consumer).await?;
        let selection = InboxSelection::ids([id]);
        let found = match inbox.failed(&selection, 1).await?.pop() {
            Some(failed) => Some(failed),
            None => inbox.discarded(&selection, 1).await?.pop(),
        };
        found
            .map(MessageDetails::new)
            .ok_or_else(|| self.unknown(id))
    }

    /// The later messages of a set-aside message's key.
    pub async fn behind(self, id: i64) -> Result<Behind> {
        Behind::message(&*self.pool.get().await?, self.consumer, id).await
    }

    /// Counts the messages for a retry or a discard, and changes nothing.
    pub async fn choose(self, choice: impl Into<Choice<i64>>) -> Result<Chosen<i64>> {
        let choice = choice.into();
        choice.check()?;
        let mut ids = match choice {
            Choice::Ids(ids) => ids,
            Choice::Matching(filter) => {
                let ids = self.ids(SET_ASIDE, &filter, "order by seq").await?;
                return Ok(Chosen::of_ids(ids, filter.to_json()));
            }
        };
        let params: Params = &[&self.consumer, &ids];
        if let Some(row) = self
            .pool
            .get()
            .await?
            .query(NOT_FAILED, params)
            .await?
            .pop()
        {
            return Err(self.unknown(row.get(0)?));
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
        self.release(chosen, None, progress).await
    }

    /// Gives messages up, in steps, and returns how many. The rest of each key goes on, and copies
    /// are kept.
    pub async fn discard(
        self,
        chosen: &Chosen<i64>,
        reason: &str,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<u64> {
        let reason = Some(check_reason(reason)?);
        self.release(chosen, reason, progress).await
    }

    /// Retries, or with a `reason` discards.
    async fn release(
        self,
        chosen: &Chosen<i64>,
        reason: Option<&str>,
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
        let (database, inbox) = (
            self.pool.get().await?,
            self.pool.inbox_unchecked(self.consumer),
        );
        let name = reason.map_or("failed retry", |_| "failed discard");
        let action = Action::new(name, chosen.selection.clone());
        let action = action.of(self.consumer).because(reason);
        let begun = self.pool.author.begin(&database, action).await?;
        let (mut done, total) = (0, chosen.count());
        for step in chosen.ids.chunks(STEP) {
            progress(Progress { done, total });
            let selection = InboxSelection::ids(step.iter().copied());
            done += inbox.release(&selection, reason).await?;
            begun.count(done).await?;
        }
        progress(Progress { done, total });
        begun.finish(done).await
    }

    async fn ids(self, source: &str, filter: &FailedFilter, rest: &str) -> Result<Vec<i64>> {
        let sql = format!(
            "select array(select seq {} {rest})",
            filter.apply_to(source)
        );
        let params = filter.params(&[&self.consumer]);
        let row = self.pool.get().await?.query_one(&sql, &params).await?;
        Ok(row.get(0)?)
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

pub(crate) async fn consumers_with_failures(database: &Database) -> Result<Vec<String>> {
    database.query_texts(CONSUMERS).await
}
