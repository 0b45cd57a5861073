//! What a trace has not searched, in the words of both the command and the page.

use std::{fmt::Display, time::SystemTime};

use oncebox_connect::kafka::Lookup;

use crate::{text::timestamp, words::number};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Omission {
    pub(crate) what: String,
    /// How the command can search there. The page has fields and buttons instead.
    advice: Option<&'static str>,
    /// Set if the reader would otherwise be misled by what was found.
    pub(super) warning: Option<String>,
}

impl Omission {
    pub(super) fn before(since: SystemTime) -> Self {
        let what = format!("Records from before {}.", timestamp(since));
        Self::new(what).advice("Raise --since for those.")
    }

    pub(super) fn over_limit(limit: u32) -> Self {
        let limit = number(limit);
        Self::new(format!("The events before the last {limit}."))
            .advice("Raise --limit for those.")
            .warning(format!(
                "The limit of {limit} was reached, so earlier events may be missing."
            ))
    }

    pub(super) fn other_topics() -> Self {
        Self::new("Other topics, for the causes and effects of these events.")
            .advice("Add --follow for those.")
    }

    pub(super) fn unknown_topics(count: usize, first: &str) -> Self {
        let what = format!("{count} topics that this database does not know of, from {first} on.");
        Self::new(what).advice("Name one with --topic.")
    }

    pub(super) fn other_partitions(topic: &str, own: i32) -> Self {
        Self::new(format!("The partitions of {topic} other than {own}.")).advice(
            "If the topic has grown, or a producer chooses partitions in its own way, add --all-partitions.",
        )
    }

    pub(super) fn deleted(topic: &str, offsets: i64) -> Self {
        Self::new(format!(
            "The first {offsets} offsets of what was read of {topic}, which Kafka has deleted."
        ))
    }

    pub(super) fn kafka(error: impl Display) -> Self {
        Self::new(format!("Kafka: {error}.")).warning(format!(
            "Kafka could not be read in full, so this may be only what Postgres knows: {error}."
        ))
    }

    pub(super) fn out_of_time() -> Self {
        Self::new("The rest of Kafka, since the time ran out.").warning(
            "The time ran out before Kafka was read to its end, so events may be missing. Name a topic, or a shorter period.",
        )
    }

    pub(super) fn partition(topic: &str, partition: i32, error: impl Display) -> Self {
        Self::new(format!("Partition {partition} of {topic}: {error}.")).warning(format!(
            "Not all of {topic} could be read, so events may be missing."
        ))
    }

    /// The lookup's own advice is for a relay, which has events for the topic.
    pub(super) fn topic(topic: &str, lookup: Lookup) -> Self {
        let warning = match lookup {
            Lookup::Forbidden => format!("This Kafka user may not read the topic {topic}."),
            _ => format!("Kafka has no topic {topic}. Check its spelling."),
        };
        Self::new(format!("The topic {topic}.")).warning(warning)
    }

    pub(super) fn with_advice(&self) -> String {
        match self.advice {
            Some(advice) => format!("{} {advice}", self.what),
            None => self.what.clone(),
        }
    }

    fn new(what: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            advice: None,
            warning: None,
        }
    }

    fn advice(mut self, advice: &'static str) -> Self {
        self.advice = Some(advice);
        self
    }

    fn warning(mut self, warning: impl Into<String>) -> Self {
        self.warning = Some(warning.into());
        self
    }
}
