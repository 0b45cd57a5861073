//! Claims for messages that are known by their position.
//!
//! Once a topic is made anew or truncated, another record can have the same offset and timestamp,
//! and so the same id. But a mirror of the topic has the very same records there, and those must
//! stay duplicates. So such a message is also claimed under a hash of its position and content.

use super::{attempt::DUPLICATE, engine::Engine, id_source::position_of};
use crate::{Error, Message, id::hash_of, transaction::Tx};

impl Engine {
    /// Claims `messages`, and returns the verdict on each.
    pub(super) async fn claim(
        &self,
        tx: &mut Tx<'_>,
        messages: &[Message],
    ) -> Result<Vec<i32>, Error> {
        let by_position: Vec<_> = (0..messages.len())
            .filter(|index| is_known_by_position(&messages[*index]))
            .collect();
        if by_position.is_empty() {
            return self.accept(tx, messages).await;
        }
        let by_content = by_position
            .iter()
            .map(|index| by_content(&messages[*index]));
        let both: Vec<_> = messages.iter().cloned().chain(by_content).collect();
        let mut verdicts = self.accept(tx, &both).await?;
        let content_verdicts = verdicts.split_off(messages.len());
        for (index, verdict) in by_position.into_iter().zip(content_verdicts) {
            // Release 1 claims only the position, which is proof enough while offsets are unique.
            if verdicts[index] != DUPLICATE || messages[index].record.offset_reused {
                verdicts[index] = verdict;
            }
        }
        Ok(verdicts)
    }
}

fn is_known_by_position(message: &Message) -> bool {
    message
        .id
        .as_bytes()
        .starts_with(message.topic().as_bytes())
        && message.id == position_of(&message.record)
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
