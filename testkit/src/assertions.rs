//! Assertions on a report. Each panics with what was expected, and with all that did happen.

use std::fmt::{self, Debug};

use oncebox_core::{Codec, EventType, IntoKey, headers};
use oncebox_inbox::Message;

use crate::report::{Failure, Report};

impl Report {
    /// The published events of one type, such as `let paid: Vec<OrderPaid> = report.events();`.
    ///
    /// # Panics
    /// If one of them does not decode.
    #[track_caller]
    pub fn events<E: EventType<C>, C: Codec<E>>(&self) -> Vec<E> {
        let names = || E::ALIASES.iter().chain([&E::NAME]);
        let of_type = self
            .published
            .iter()
            .filter(|message| names().any(|name| has_type(message, name)));
        match of_type
            .map(|message| C::decode(message.payload().unwrap_or_default()))
            .collect()
        {
            Ok(events) => events,
            Err(error) => self.fail(format_args!(
                "an event {:?} does not decode: {error}",
                E::NAME
            )),
        }
    }

    /// The events of this type that were published, on whatever topic, are exactly these. Only the order within each key counts.
    #[track_caller]
    pub fn assert_published<E: EventType<C> + PartialEq + Debug, C: Codec<E>>(
        &self,
        expected: &[E],
    ) -> &Self {
        let found: Vec<E> = self.events();
        let [found_by_key, expected_by_key] = [&found[..], expected].map(|events| {
            let mut events: Vec<_> = events.iter().collect();
            events.sort_by_cached_key(|event| event.key().into_key());
            events
        });
        if found_by_key != expected_by_key {
            self.fail(format_args!(
                "the published events {:?} differ\nexpected: {expected:?}\n   found: {found:?}",
                E::NAME
            ));
        }
        self
    }

    /// Nothing was published that has this as its type's name or as its topic.
    #[track_caller]
    pub fn assert_not_published(&self, type_or_topic: &str) -> &Self {
        if self
            .published
            .iter()
            .any(|message| has_type(message, type_or_topic) || message.topic() == type_or_topic)
        {
            self.fail(format_args!("{type_or_topic:?} was published"));
        }
        self
    }

    /// The timers that wait have exactly these names, in any order. `""` stands for one without a name.
    #[track_caller]
    pub fn assert_timers(&self, names: &[&str]) -> &Self {
        let found = self
            .timers
            .iter()
            .map(|timer| timer.name.as_deref().unwrap_or_default());
        let [mut found, mut expected] = [found.collect(), names.to_vec()];
        found.sort_unstable();
        expected.sort_unstable();
        if found != expected {
            self.fail(format_args!(
                "the timers differ\nexpected: {expected:?}\n   found: {found:?}"
            ));
        }
        self
    }

    /// Exactly these messages are set aside, each given as its consumer's name and a part of its error.
    #[track_caller]
    pub fn assert_set_aside(&self, expected: &[(&str, &str)]) -> &Self {
        self.assert_failures("set aside", self.set_aside_failures(), expected)
    }

    /// Exactly these messages wait for an outage to end, given in the same way.
    #[track_caller]
    pub fn assert_stalled(&self, expected: &[(&str, &str)]) -> &Self {
        self.assert_failures("stalled", self.stalled_failures(), expected)
    }

    #[track_caller]
    fn assert_failures(
        &self,
        what: &str,
        mut left: Vec<Failure<'_>>,
        expected: &[(&str, &str)],
    ) -> &Self {
        // The longest text first, since a shorter one may fit its message too.
        let mut wanted = expected.to_vec();
        wanted.sort_by_key(|(_, text)| std::cmp::Reverse(text.len()));
        let all_found = wanted.iter().all(|(consumer, text)| {
            let place = left
                .iter()
                .position(|(name, _, error)| name == consumer && error.contains(text));
            place.map(|place| left.remove(place)).is_some()
        });
        if !all_found || !left.is_empty() {
            self.fail(format_args!(
                "other messages are {what} than expected: {expected:?}"
            ));
        }
        self
    }

    #[track_caller]
    fn fail(&self, problem: fmt::Arguments<'_>) -> ! {
        panic!("{problem}\n\nThis is what happened.\n{self}")
    }
}

fn has_type(message: &Message, name: &str) -> bool {
    message
        .header(headers::TYPE)
        .or_else(|| message.header("ce_type"))
        == Some(name.as_bytes())
}
