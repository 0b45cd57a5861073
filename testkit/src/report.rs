//! What has happened so far in a test.

use std::{collections::BTreeSet, fmt, time::Duration};

use oncebox_inbox::{Message, SetAside};

use crate::log::kind;

const LINES_SHOWN: usize = 50;
const PAYLOAD_BYTES_SHOWN: usize = 200;

/// How things stand once all is quiet. Printing it tells the whole story, and so does each assertion that fails.
#[derive(Clone)]
#[non_exhaustive]
pub struct Report {
    /// Every message since the test began, those that it sent included, in the order of publishing.
    pub published: Vec<Message>,
    /// The timers that have not fired, with the next first.
    pub timers: Vec<WaitingTimer>,
    /// The messages that wait for an operator.
    pub set_aside: Vec<SetAside>,
    /// The messages whose handlers keep meeting an outage.
    pub stalled: Vec<Stalled>,
    pub(crate) topics_read: BTreeSet<String>,
    pub(crate) seed: Option<u64>,
}

/// A timer that has not fired.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WaitingTimer {
    /// The name that it was scheduled under.
    pub name: Option<String>,
    /// How far the clock must advance for it to fire.
    pub due_in: Duration,
    /// What it will publish.
    pub message: Message,
}

/// A message whose handler keeps meeting an outage.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stalled {
    /// The consumer's name.
    pub consumer: String,
    /// The message.
    pub message: Message,
    /// Why its last attempt failed.
    pub error: String,
}

/// A consumer's name, a message, and its error.
pub(crate) type Failure<'a> = (&'a str, &'a Message, &'a str);

impl Report {
    pub(crate) fn set_aside_failures(&self) -> Vec<Failure<'_>> {
        Vec::from_iter(
            self.set_aside
                .iter()
                .map(|one| (&*one.consumer, &one.message, &*one.error)),
        )
    }

    pub(crate) fn stalled_failures(&self) -> Vec<Failure<'_>> {
        Vec::from_iter(
            self.stalled
                .iter()
                .map(|one| (&*one.consumer, &one.message, &*one.error)),
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timer = |timer: &WaitingTimer| {
            let wait = humantime::format_duration(Duration::from_secs(
                timer.due_in.as_secs_f64().round() as u64,
            ));
            let name = timer
                .name
                .as_ref()
                .map_or("a timer".to_owned(), |name| format!("{name:?}"));
            format!("{name} in {wait}: {}", describe(&timer.message))
        };
        let lines = |failures: Vec<Failure<'_>>| {
            let line = |(consumer, message, error)| {
                format!("for {consumer}: {}\n    {error}", describe(message))
            };
            failures.into_iter().map(line).collect()
        };
        let sections: [(_, Vec<_>); 4] = [
            ("published", self.published.iter().map(describe).collect()),
            ("timers", self.timers.iter().map(timer).collect()),
            ("set aside", lines(self.set_aside_failures())),
            ("stalled", lines(self.stalled_failures())),
        ];
        for (title, lines) in sections {
            writeln!(f, "{title}: {}", lines.len())?;
            if lines.len() > LINES_SHOWN {
                writeln!(f, "  (the last {LINES_SHOWN})")?;
            }
            lines[lines.len().saturating_sub(LINES_SHOWN)..]
                .iter()
                .try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        let unread: BTreeSet<_> = (self.published.iter().map(Message::topic))
            .filter(|topic| !self.topics_read.contains(*topic))
            .collect();
        if self.topics_read.is_empty() {
            writeln!(f, "the kit has no consumer: give it one with `kit.add`")?;
        } else if !unread.is_empty() {
            writeln!(f, "no consumer of the kit reads these topics: {unread:?}")?;
        }
        self.seed.map_or(Ok(()), |seed| {
            writeln!(f, "in hostile mode, with the seed {seed}")
        })
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn describe(message: &Message) -> String {
    let text = |bytes: Option<&[u8]>| match bytes {
        None => "(none)".to_owned(),
        Some(bytes) => {
            let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(PAYLOAD_BYTES_SHOWN)]);
            let more = if bytes.len() > PAYLOAD_BYTES_SHOWN {
                "..."
            } else {
                ""
            };
            shown.replace(char::is_control, " ") + more
        }
    };
    format!(
        "{}, key {}: {}",
        kind(message),
        text(message.key()),
        text(message.payload())
    )
}
