//! Lists, retries and discards what a consumer has set aside.

use oncebox_inbox::Selection as InboxSelection;

use super::{
    filter::FailedFilter,
    message::{FailedMessage, MessageDetails},
};
use crate::{
    database::Database,
    error::{Error, Result},
    listing::Page,
    pool::Pool,
    selection::{Selection, check_reason},
    text::printable,
};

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
        let inbox = self.pool.inbox(self.consumer).await?;
        let topic = filter.topic.as_deref().into_iter();
        let selection = topic.fold(InboxSelection::all(), InboxSelection::topic);
        let limit = filter.limit.saturating_add(1);
        let messages = match filter.discarded {
            true => inbox.discarded(&selection, limit).await?,
            false => inbox.failed(&selection, limit).await?,
        };
        let messages = messages.into_iter().map(FailedMessage::new).collect();
        Ok(Page::new(messages, filter.limit))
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

    /// Has the running consumer try again, and returns how many messages. The rest of each key
    /// follows in order.
    pub async fn retry(self, selection: Selection<i64>) -> Result<u64> {
        self.release(&selection, None).await
    }

    /// Gives messages up, and returns how many. The rest of each key goes on, and copies are kept.
    pub async fn discard(self, selection: Selection<i64>, reason: &str) -> Result<u64> {
        self.release(&selection, Some(check_reason(reason)?)).await
    }

    /// Retries, or with a `reason` discards.
    async fn release(self, selection: &Selection<i64>, reason: Option<&str>) -> Result<u64> {
        let (ids, topic) = selection.parts()?;
        let inbox = self.pool.inbox(self.consumer).await?;
        for &id in ids {
            if inbox
                .failed(&InboxSelection::ids([id]), 1)
                .await?
                .is_empty()
            {
                return Err(self.unknown(id));
            }
        }
        let selection = match topic {
            Some(topic) => InboxSelection::all().topic(topic),
            None => InboxSelection::ids(ids.iter().copied()),
        };
        let released = match reason {
            Some(reason) => inbox.discard(&selection, reason).await?,
            None => inbox.retry(&selection).await?,
        };
        if let (0, Some(topic)) = (released, topic) {
            return Err(Error::not_found(format!(
                "nothing from topic {topic:?} is set aside: see `{}`",
                self.list_command()
            )));
        }
        Ok(released)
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
