//! What has yet to reach each consumer, and which of that goes next.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;
use oncebox_inbox::Message;

/// A consumer's number, a topic and a key. Only messages that share these keep their order.
type Lane = (usize, String, Vec<u8>);

pub(crate) enum Mail {
    /// Each message once, in the order of the log.
    Orderly(VecDeque<(usize, Message)>),
    Hostile(Shuffler),
}

pub(crate) struct Shuffler {
    random: Rng,
    /// What may be delivered now: each lane's oldest message, those without a key, and second copies.
    free: Vec<Letter>,
    /// What waits behind a lane's oldest.
    lanes: HashMap<Lane, VecDeque<Message>>,
}

struct Letter {
    consumer: usize,
    message: Message,
    is_copy: bool,
}

impl Mail {
    pub(crate) fn hostile(seed: u64) -> Self {
        Self::Hostile(Shuffler {
            random: Rng::with_seed(seed),
            free: Vec::new(),
            lanes: HashMap::new(),
        })
    }

    pub(crate) fn post(&mut self, consumer: usize, message: Message) {
        match self {
            Self::Orderly(queue) => queue.push_back((consumer, message)),
            Self::Hostile(shuffler) => shuffler.post(consumer, message),
        }
    }

    /// One consumer's next messages: no more than `batch_size` gives for it.
    pub(crate) fn take(
        &mut self,
        batch_size: impl Fn(usize) -> usize,
    ) -> Option<(usize, Vec<Message>)> {
        match self {
            Self::Orderly(queue) => {
                let (consumer, mut messages) = (queue.front()?.0, Vec::new());
                while messages.len() < batch_size(consumer)
                    && let Some(place) = queue.iter().position(|(other, _)| *other == consumer)
                {
                    messages.extend(queue.remove(place).map(|(_, message)| message));
                }
                Some((consumer, messages))
            }
            Self::Hostile(shuffler) => {
                let (consumer, first) = shuffler.take(None)?;
                let more = shuffler.random.usize(..batch_size(consumer));
                let more = std::iter::from_fn(|| Some(shuffler.take(Some(consumer))?.1)).take(more);
                Some((consumer, [first].into_iter().chain(more).collect()))
            }
        }
    }
}

impl Shuffler {
    fn post(&mut self, consumer: usize, message: Message) {
        if let Some(lane) = lane(consumer, &message) {
            match self.lanes.get_mut(&lane) {
                Some(waiting) => return waiting.push_back(message),
                None => self.lanes.insert(lane, VecDeque::new()),
            };
        }
        self.free.push(Letter {
            consumer,
            message,
            is_copy: false,
        });
    }

    fn take(&mut self, of_consumer: Option<usize>) -> Option<(usize, Message)> {
        let start = self.random.usize(..self.free.len().max(1));
        let mut places = (start..self.free.len()).chain(0..start);
        let place = places.find(|place| {
            of_consumer.is_none_or(|consumer| self.free[*place].consumer == consumer)
        })?;
        let Letter {
            consumer,
            message,
            is_copy,
        } = self.free.swap_remove(place);
        if !is_copy {
            self.free.push(Letter {
                consumer,
                message: message.clone(),
                is_copy: true,
            });
            if let Some(lane) = lane(consumer, &message) {
                match self.lanes.get_mut(&lane).and_then(VecDeque::pop_front) {
                    Some(message) => self.free.push(Letter {
                        consumer,
                        message,
                        is_copy: false,
                    }),
                    None => drop(self.lanes.remove(&lane)),
                }
            }
        }
        Some((consumer, message))
    }
}

fn lane(consumer: usize, message: &Message) -> Option<Lane> {
    Some((consumer, message.topic().to_owned(), message.key()?.into()))
}
