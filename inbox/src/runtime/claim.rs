//! Finds a message's id, claims it, and says whether the message is to be handled now.
//!
//! Once a topic is made anew or truncated, another record can have the same offset and timestamp,
//! and so the same id by position. But a mirror of the topic has the very same records there, and
//! those must stay duplicates. So such a message is also claimed under a hash of its content.

use std::sync::Arc;

use oncebox_driver::Limits;

use super::{context::Context, tally::Tally, window_floor::report_below_floor};
use crate::{
    error::{Error, ErrorKind},
    id::hash_of,
    message::Message,
    record::Record,
    store::{
        ids::{self, Verdict},
        set_aside::{row::AsideRow, waiting},
    },
    transaction::Tx,
};

pub(crate) fn identify(context: &Context, record: &Arc<Record>) -> Result<Message, Error> {
    let mut message = Message::of(record.clone());
    message.id = context.config.id.find(&message)?;
    message.consumer = Some(context.name().clone());
    message.windowed = context.config.window.is_some();
    if message.windowed && record.time.is_none() {
        return Err(Error::new(
            ErrorKind::Rejected,
            "the record has no timestamp, which a window needs",
        ));
    }
    Ok(message)
}

/// Claims `messages`, stores those whose key is held, and returns the ones to handle now. If they
/// are set aside, `row` is the first one's.
pub(super) async fn admit(
    context: &Context,
    tx: &mut Tx<'_>,
    messages: Vec<Message>,
    row: Option<&AsideRow>,
    limits: Limits,
) -> Result<(Vec<Message>, Tally), Error> {
    if let Some(row) = row {
        return readmit(context, tx, messages, row).await;
    }
    let verdicts = claim(context, tx, &messages, limits).await?;
    let (mut new, mut tally) = (Vec::with_capacity(messages.len()), Tally::default());
    for (message, verdict) in messages.into_iter().zip(verdicts) {
        match verdict {
            _ if tally.drops(verdict) => {}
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
    message: Vec<Message>,
    row: &AsideRow,
) -> Result<(Vec<Message>, Tally), Error> {
    let store = &context.store;
    if !waiting::lock_if_runnable(store, tx, row).await? {
        return Ok(Default::default());
    }
    let id = message[0].id.stored().into_owned();
    if id != row.id {
        let mut tally = Tally::default();
        if tally.drops(claim(context, tx, &message, Limits::default()).await?[0]) {
            waiting::remove(store, Some(tx), &[Some(row.seq)]).await?;
            return Ok((Vec::new(), tally));
        }
        waiting::reidentify(store, tx, row, &id, &message[0]).await?;
    }
    Ok((message, Tally::default()))
}

/// Claims `messages`, and returns the verdict on each. `limits` are those that `tx` still lacks.
pub(super) async fn claim(
    context: &Context,
    tx: &mut Tx<'_>,
    messages: &[Message],
    limits: Limits,
) -> Result<Vec<Verdict>, Error> {
    let by_position: Vec<_> = (0..messages.len())
        .filter(|index| is_known_by_position(&messages[*index]))
        .collect();
    if by_position.is_empty() {
        return accept(context, tx, messages, limits).await;
    }
    let by_content = by_position
        .iter()
        .map(|index| by_content(&messages[*index]));
    let both: Vec<_> = messages.iter().cloned().chain(by_content).collect();
    let mut verdicts = accept(context, tx, &both, limits).await?;
    let content_verdicts = verdicts.split_off(messages.len());
    for (index, verdict) in by_position.into_iter().zip(content_verdicts) {
        let offset_reused = messages[index].record.offset_reused;
        verdicts[index] = combine(verdicts[index], verdict, offset_reused);
    }
    Ok(verdicts)
}

async fn accept(
    context: &Context,
    tx: &mut Tx<'_>,
    messages: &[Message],
    limits: Limits,
) -> Result<Vec<Verdict>, Error> {
    let verdicts = ids::accept(&context.store, tx, messages, context.config.window, limits).await?;
    for (message, verdict) in messages.iter().zip(&verdicts) {
        if *verdict == Verdict::BelowFloor {
            report_below_floor(context.name(), message);
        }
    }
    Ok(verdicts)
}

/// Release 1 claims only the position, which is proof enough while offsets are unique.
fn combine(by_position: Verdict, by_content: Verdict, offset_reused: bool) -> Verdict {
    match by_position {
        Verdict::Duplicate if !offset_reused => Verdict::Duplicate,
        _ => by_content,
    }
}

fn is_known_by_position(message: &Message) -> bool {
    message
        .id
        .as_bytes()
        .starts_with(message.topic().as_bytes())
        && message.id == message.record.position_id()
}

/// Leaves out the headers, to which a mirror may add its own.
fn by_content(message: &Message) -> Message {
    let hash = hash_of(&[
        Some(b"position"),
        Some(message.id.as_bytes()),
        message.key(),
        message.payload(),
    ]);
    Message {
        id: (&hash).into(),
        ..message.clone()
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
