//! All that has been published, in Kafka's place, and what led to each message.

use std::collections::HashMap;

use oncebox_core::headers;
use oncebox_inbox::Message;

/// A consumer's handling of the message at a place in the log.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) consumer: String,
    pub(crate) place: usize,
}

#[derive(Default)]
pub(crate) struct Log {
    /// Each topic has one partition.
    pub(crate) messages: Vec<Message>,
    origins: Vec<Option<Origin>>,
    /// Each topic's places, by offset.
    places: HashMap<String, Vec<usize>>,
}

impl Log {
    /// Gives the message its offset, and returns its place.
    pub(crate) fn append(&mut self, message: Message, origin: Option<Origin>) -> usize {
        let (place, of_topic) = (
            self.messages.len(),
            self.places.entry(message.topic().to_owned()).or_default(),
        );
        self.messages
            .push(message.with_position(0, of_topic.len() as i64));
        self.origins.push(origin);
        of_topic.push(place);
        place
    }

    pub(crate) fn place_of(&self, message: &Message) -> Option<usize> {
        self.places
            .get(message.topic())?
            .get(usize::try_from(message.offset()).ok()?)
            .copied()
    }

    /// If a message of its own kind led to the one at `place`, the way from there to here.
    pub(crate) fn loop_to(&self, place: usize) -> Option<String> {
        let (own, mut way) = (kind(&self.messages[place]), Vec::new());
        let mut origin = self.origins[place].as_ref();
        while let Some(Origin { consumer, place }) = origin {
            let earlier = kind(&self.messages[*place]);
            way.push(format!("{earlier} -> consumer {consumer} -> "));
            if earlier == own {
                return Some(way.into_iter().rev().chain([own]).collect());
            }
            origin = self.origins[*place].as_ref();
        }
        None
    }
}

/// Its topic, and its type if it has one.
pub(crate) fn kind(message: &Message) -> String {
    match message.header(headers::TYPE) {
        Some(name) => format!("{} ({})", message.topic(), name.escape_ascii()),
        None => message.topic().to_owned(),
    }
}
