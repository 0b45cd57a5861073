//! Answers a Produce request with an error, in the broker's place.
//!
//! The broker gets a harmless request under the same correlation id, and its reply is exchanged for
//! the refusal. So replies stay in the order of their requests.

use std::collections::HashMap;
use std::sync::Mutex;

use super::trigger::Trigger;

const PRODUCE: i16 = 0;
const API_VERSIONS: i16 = 18;

/// A refusal that waits for its request.
#[derive(Debug)]
pub(super) struct Refusal {
    pub(super) code: i16,
    pub(super) topic: Option<String>,
    /// Only a request that holds these bytes is refused, and then every such request is.
    pub(super) content: Option<Vec<u8>>,
    pub(super) trigger: Trigger,
}

/// The refusals on their way through one connection, by correlation id.
#[derive(Default)]
pub(super) struct Answers(Mutex<HashMap<[u8; 4], Vec<u8>>>);

impl Answers {
    /// What the broker gets in place of `request`.
    pub(super) fn intercept(&self, request: Vec<u8>, refusals: &mut Vec<Refusal>) -> Vec<u8> {
        refusals.retain(|refusal| !refusal.trigger.is_disarmed());
        let Some(produce) = Produce::parse(&request) else {
            return request;
        };
        let applies = |refusal: &Refusal| {
            let holds = |bytes: &Vec<u8>| request.windows(bytes.len()).any(|part| part == bytes);
            (refusal.topic.as_ref()).is_none_or(|topic| topic.as_bytes() == produce.topic)
                && refusal.content.as_ref().is_none_or(holds)
        };
        let Some(index) = refusals.iter().position(applies) else {
            return request;
        };
        let reply = produce.refusal(refusals[index].code);
        refusals[index].trigger.fire();
        if refusals[index].content.is_none() {
            refusals.remove(index);
        }
        self.0.lock().unwrap().insert(produce.correlation, reply);
        let (version, no_client_id) = ([0; 2], [0xff; 2]);
        let key = API_VERSIONS.to_be_bytes();
        [&key[..], &version, &produce.correlation, &no_client_id].concat()
    }

    pub(super) fn are_due(&self) -> bool {
        !self.0.lock().unwrap().is_empty()
    }

    /// What the client gets in place of `reply`.
    pub(super) fn exchange(&self, reply: Vec<u8>) -> Vec<u8> {
        let refusal = (reply.first_chunk()).and_then(|id| self.0.lock().unwrap().remove(id));
        refusal.unwrap_or(reply)
    }
}

/// librdkafka's Produce request, which is always for one partition.
struct Produce<'a> {
    correlation: [u8; 4],
    topic: &'a [u8],
    partition: &'a [u8],
}

impl<'a> Produce<'a> {
    fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let rest = &mut rest;
        let short =
            |rest: &mut &[u8]| Some(i16::from_be_bytes(*rest.split_off(..2)?.first_chunk()?));
        // Versions 9 to 12 share this layout.
        if short(rest)? != PRODUCE || !(9..=12).contains(&short(rest)?) {
            return None;
        }
        let correlation = *rest.split_off(..4)?.first_chunk()?;
        let client_id = short(rest)?.max(0) as usize;
        rest.split_off(..client_id + 1)?;
        let _transactional_id = compact_string(rest)?;
        // Acks, the timeout, and the number of topics.
        rest.split_off(..2 + 4 + 1)?;
        let topic = compact_string(rest)?;
        Some(Self {
            correlation,
            topic,
            partition: rest.get(1..5)?,
        })
    }

    fn refusal(&self, code: i16) -> Vec<u8> {
        let mut reply = [&self.correlation[..], &[0, 2]].concat();
        match self.topic.len() + 1 {
            length @ ..0x80 => reply.push(length as u8),
            length => reply.extend([length as u8 | 0x80, (length >> 7) as u8]),
        }
        reply.extend([self.topic, &[2], self.partition, &code.to_be_bytes()].concat());
        // No offset, append time or log start; no record errors, message, tags or throttling.
        reply.extend([0xff; 24]);
        reply.extend([1, 0, 0, 0, 0, 0, 0, 0, 0]);
        reply
    }
}

/// Its length plus one comes first, in one or two bytes.
fn compact_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut length = usize::from(*rest.split_off_first()?);
    if length >= 0x80 {
        length = (length & 0x7f) | usize::from(*rest.split_off_first()?) << 7;
    }
    rest.split_off(..length.saturating_sub(1))
}

/// Follows the length-prefixed frames of one direction.
#[derive(Default)]
pub(super) struct Frames {
    /// How much of the current frame is still to pass untouched.
    passing: usize,
    /// The start of a frame, until its length is known or, for an edit, until it is whole.
    held: Vec<u8>,
}

impl Frames {
    /// What to forward for `chunk`. With `editing`, frames that begin now go through `edit`.
    pub(super) fn forward(
        &mut self,
        chunk: Vec<u8>,
        editing: bool,
        mut edit: impl FnMut(Vec<u8>) -> Vec<u8>,
    ) -> Vec<u8> {
        if let Some(left) = self.passing.checked_sub(chunk.len()) {
            self.passing = left;
            return chunk;
        }
        let mut output = Vec::with_capacity(chunk.len());
        self.held.extend(chunk);
        loop {
            let passed = self.passing.min(self.held.len());
            output.extend(self.held.drain(..passed));
            self.passing -= passed;
            let Some(length) = self.held.first_chunk() else {
                return output;
            };
            let end = 4 + u32::from_be_bytes(*length) as usize;
            if !editing {
                self.passing = end;
            } else if end <= self.held.len() {
                let frame = edit(self.held.drain(..end).skip(4).collect());
                output.extend((frame.len() as u32).to_be_bytes());
                output.extend(frame);
            } else {
                return output;
            }
        }
    }
}
