//! Makes a message of a record, claims its id, and says whether the message is to be handled now.
//!
//! Once a topic is made anew or truncated, another record can have the same offset and timestamp,
//! and so the same id by position. But a mirror of the topic has the very same records there, and
//! those must stay duplicates. So such a message is also claimed under a hash of its content,
//! and goes by that if its position was taken.

use std::{borrow::Cow, sync::Arc};

use oncebox_core::Limits;

use crate::{
    error::Error,
    message::Message,
    runtime::{
        context::Context,
        queue::job::Entry,
        report::{doubtful_copies::report_if_doubtful, tally::Tally},
    },
    store::{
        identity::Identity,
        ids::{self, Verdict},
        set_aside::{row::AsideRow, waiting},
    },
    transaction::Tx,
};

/// Finds an entry's id, and the form in which it is stored. It may update `identity` in Postgres,
/// so call this outside any transaction.
pub(super) async fn identify(
    context: &Context,
    identity: &mut Arc<Identity>,
    entry: &Entry,
) -> Result<Message, Error> {
    let find = |identity: &Identity| {
        context
            .config
            .ids
            .identify(&entry.record, context.name(), &identity.bare)
    };
    let (mut message, within) = find(identity)?;
    if let Some(row) = &entry.row {
        // A row that is stored under its bare id keeps that id, so its idempotency key stays the same.
        if row.id == *message.id.stored() {
            message.qualified = None;
            return Ok(message);
        }
        if let Some(by_content) = message
            .by_content()
            .filter(|other| *other.stored_id() == row.id)
        {
            return Ok(by_content);
        }
    }
    if within.is_some() && identity.bare.source.is_none() {
        *identity = context.settle_identity(within.as_deref(), false).await?;
        (message, _) = find(identity)?;
    }
    if message.qualified.is_some() && !identity.qualifies {
        *identity = context.settle_identity(None, true).await?;
    }
    Ok(message)
}

/// Claims `messages`, stores those whose key is held, and returns the ones to handle now. If they
/// are set aside, `row` is the first one's.
pub(crate) async fn admit(
    context: &Context,
    tx: &mut Tx<'_>,
    mut messages: Vec<Message>,
    row: Option<&AsideRow>,
    limits: Limits,
) -> Result<(Vec<Message>, Tally), Error> {
    if let Some(row) = row {
        return readmit(context, tx, messages, row, limits).await;
    }
    let verdicts = claim(context, tx, &mut messages, limits).await?;
    let (mut new, mut tally) = (Vec::with_capacity(messages.len()), Tally::default());
    for (message, verdict) in messages.into_iter().zip(verdicts) {
        match verdict {
            _ if tally.drops(verdict, &message) => {}
            Verdict::New => new.push(message),
            _ => {
                waiting::insert(&context.store, tx, &message).await?;
                tally.held += 1;
            }
        }
    }
    Ok((new, tally))
}

/// A set-aside message is claimed already, unless it had no id or the id source has changed.
async fn readmit(
    context: &Context,
    tx: &mut Tx<'_>,
    mut message: Vec<Message>,
    row: &AsideRow,
    limits: Limits,
) -> Result<(Vec<Message>, Tally), Error> {
    let store = &context.store;
    if !waiting::lock_if_runnable(store, tx, row, limits).await? {
        return Ok(Default::default());
    }
    if *message[0].stored_id() != row.id {
        let mut tally = Tally::default();
        let verdict = claim(context, tx, &mut message, Limits::default()).await?[0];
        if tally.drops(verdict, &message[0]) {
            waiting::remove(store, Some(tx), &[row.seq]).await?;
            return Ok((Vec::new(), tally));
        }
        let id = message[0].stored_id();
        waiting::reidentify(store, tx, row, &id, &message[0]).await?;
    }
    Ok((message, Tally::default()))
}

/// Claims `messages`, and returns the verdict on each. `limits` are those that `tx` still lacks.
pub(crate) async fn claim(
    context: &Context,
    tx: &mut Tx<'_>,
    messages: &mut [Message],
    limits: Limits,
) -> Result<Vec<Verdict>, Error> {
    let by_position: Vec<_> = (messages.iter().enumerate())
        .filter_map(|(index, message)| Some((index, message.by_content()?)))
        .collect();
    let by_content = by_position.iter().map(|(_, message)| message.clone());
    let all: Cow<'_, [Message]> = match by_position.is_empty() {
        true => Cow::Borrowed(messages),
        false => messages.iter().cloned().chain(by_content).collect(),
    };
    let mut verdicts = ids::accept(&context.store, tx, &all, context.config.window, limits).await?;
    let content_verdicts = verdicts.split_off(messages.len());
    for ((index, by_content), verdict) in by_position.into_iter().zip(content_verdicts) {
        let offset_reused = messages[index].record.offset_reused;
        if offset_reused && matches!(verdicts[index], Verdict::Duplicate | Verdict::OtherKey) {
            messages[index] = by_content;
        }
        verdicts[index] = combine(verdicts[index], verdict, offset_reused);
    }
    for (message, verdict) in messages.iter().zip(&verdicts) {
        if *verdict != Verdict::New {
            report_if_doubtful(context.name(), message, *verdict);
        }
    }
    Ok(verdicts)
}

/// A known position proves a duplicate unless its offset was reused. Ids that were stored under
/// schema 1 have no claim by content.
fn combine(by_position: Verdict, by_content: Verdict, offset_reused: bool) -> Verdict {
    match by_position {
        Verdict::Duplicate | Verdict::OtherKey if !offset_reused => by_position,
        _ => by_content,
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, combine};

    #[test]
    fn a_known_position_is_new_only_with_other_content_at_a_reused_offset() {
        assert_eq!(combine(Duplicate, New, false), Duplicate);
        assert_eq!(combine(Duplicate, Duplicate, true), Duplicate);
        assert_eq!(combine(Duplicate, New, true), New);
        assert_eq!(combine(Duplicate, Held, true), Held);
    }
}
