//! What a partition may not have been told: how one of our transactions ended there.
//!
//! Kafka's coordinator passes over a partition that has no leader (KAFKA-20734). The records then
//! *hang*, and share the fate of our next transaction on that partition.

use std::fmt::{self, Write};

/// Where a transaction's records begin on one partition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Start {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    /// From before the transaction ended.
    pub(crate) leader_epoch: Option<i32>,
}

/// The events of a batch that went to one partition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub(crate) start: Start,
    /// Ascending.
    pub(crate) seqs: Vec<i64>,
}

/// No event is sent to a topic while there is one of these about it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Doubt {
    /// An abort would drop these records, so their rows must stay.
    Committed(Start),
    /// A commit would reveal what was aborted on this topic.
    Aborted(String),
}

impl Doubt {
    pub(crate) fn topic(&self) -> &str {
        match self {
            Self::Committed(Start { topic, .. }) | Self::Aborted(topic) => topic,
        }
    }

    /// Reads what it displays as.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.split_once(' ')? {
            ("committed", start) => Start::parse(&mut start.split(' ')).map(Self::Committed),
            ("aborted", topic) => Some(Self::Aborted(topic.to_owned())),
            _ => None,
        }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Committed(start) => write!(f, "committed {start}"),
            Self::Aborted(topic) => write!(f, "aborted {topic}"),
        }
    }
}

impl Start {
    pub(crate) fn place(&self) -> (&str, i32) {
        (&self.topic, self.partition)
    }

    fn parse<'a>(words: &mut impl Iterator<Item = &'a str>) -> Option<Self> {
        Some(Self {
            topic: words.next()?.to_owned(),
            partition: words.next()?.parse().ok()?,
            offset: words.next()?.parse().ok()?,
            leader_epoch: Some(words.next()?.parse().ok()?).filter(|epoch| *epoch >= 0),
        })
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let epoch = self.leader_epoch.unwrap_or(-1);
        write!(
            f,
            "{} {} {} {epoch}",
            self.topic, self.partition, self.offset
        )
    }
}

/// A line for each part: its start, then each `seq` as the step from the one before.
pub(crate) fn encode(parts: &[Part]) -> String {
    let mut text = String::new();
    for Part { start, seqs } in parts {
        let _ = write!(text, "{start}");
        for (seq, before) in seqs.iter().zip([&0].into_iter().chain(seqs)) {
            let _ = write!(text, " {}", seq - before);
        }
        text.push('\n');
    }
    text
}

pub(crate) fn decode(text: &str) -> Option<Vec<Part>> {
    let part = |line: &str| {
        let (mut words, mut seq) = (line.split(' '), 0i64);
        let start = Start::parse(&mut words)?;
        let add = |step: &str| {
            seq = seq.checked_add(step.parse().ok()?)?;
            Some(seq)
        };
        let seqs = words.map(add).collect::<Option<_>>()?;
        Some(Part { start, seqs })
    };
    text.lines().map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_and_doubts_come_back_as_written() {
        let part = |partition, leader_epoch, seqs: &[i64]| Part {
            start: Start {
                topic: "a.b-c".into(),
                partition,
                offset: 1 << 40,
                leader_epoch,
            },
            seqs: seqs.to_vec(),
        };
        let parts = [part(0, Some(0), &[7, 8, 1 << 50]), part(3, None, &[9])];
        assert_eq!(decode(&encode(&parts)).unwrap(), parts);
        assert_eq!(decode("topic 0 1"), None);

        let committed = Doubt::Committed(parts[1].start.clone());
        for doubt in [committed, Doubt::Aborted("committed".into())] {
            assert_eq!(Doubt::parse(&doubt.to_string()), Some(doubt));
        }
    }
}
