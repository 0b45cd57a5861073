//! What to trace, and how far to look.

use std::time::{Duration, SystemTime};

use oncebox_inbox::MessageId;

const DEFAULT_PERIOD: Duration = Duration::from_secs(24 * 3600);

/// What to trace. By default it looks at the last 24 hours, and keeps the last 1,000 events.
#[derive(Clone, Debug)]
#[must_use]
pub struct TraceQuery {
    pub(super) topic: Option<String>,
    pub(super) key: Option<Vec<u8>>,
    pub(super) id: Option<MessageId>,
    pub(super) since: SystemTime,
    pub(super) limit: u32,
    pub(super) all_partitions: bool,
    pub(super) follow: bool,
    pub(super) contents: bool,
    pub(super) time_limit: Option<Duration>,
    /// Whether spaces around the key or the id may be a slip.
    pub(crate) is_pasted: bool,
}

impl TraceQuery {
    /// The events of one key. It reads only the partition to which the key is sent now.
    pub fn key(topic: impl Into<String>, key: impl Into<Vec<u8>>) -> Self {
        Self {
            key: Some(key.into()),
            ..Self::new().topic(topic)
        }
    }

    /// One event, by the id that it was staged with or that a consumer finds in it. Without a
    /// [topic](Self::topic) it reads them all, and so [follows](Self::follow) the event's chain too.
    pub fn id(id: impl Into<MessageId>) -> Self {
        Self {
            id: Some(id.into()),
            ..Self::new()
        }
    }

    /// The events that have this as their key or as their id. It reads every partition.
    pub fn key_or_id(text: impl Into<Vec<u8>>) -> Self {
        let text = text.into();
        Self {
            key: Some(text.clone()),
            ..Self::id(text).all_partitions(true)
        }
    }

    /// Looks for the event only in this topic.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topic = Some(topic.into());
        self
    }

    /// Reads Kafka from the first record that is stamped with this time or a later one.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.since = time;
        self
    }

    /// The most events to keep. It is at least 1.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = limit.max(1);
        self
    }

    /// Reads every partition for a key, as on a topic that has grown.
    pub fn all_partitions(mut self, all: bool) -> Self {
        self.all_partitions = all;
        self
    }

    /// Reads the cluster's other topics too, for the events' causes and effects.
    pub fn follow(mut self, follow: bool) -> Self {
        self.follow = follow;
        self
    }

    /// Includes each event's headers and payload.
    pub fn contents(mut self, contents: bool) -> Self {
        self.contents = contents;
        self
    }

    /// Stops reading Kafka after this long, and shows what was found until then.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// The same without spaces around its key and its id, if it was pasted with any.
    pub(super) fn trimmed(&self) -> Option<Self> {
        let trim = |bytes: &[u8]| {
            let text = str::from_utf8(bytes).ok()?.trim();
            (1..bytes.len())
                .contains(&text.len())
                .then(|| Vec::from(text))
        };
        let key = self.key.as_deref().and_then(trim);
        let id = self.id.as_ref().and_then(|id| trim(id.as_bytes()));
        (self.is_pasted && (key.is_some() || id.is_some())).then(|| Self {
            key,
            id: id.map(MessageId::from),
            ..self.clone()
        })
    }

    fn new() -> Self {
        Self {
            topic: None,
            key: None,
            id: None,
            since: SystemTime::now() - DEFAULT_PERIOD,
            limit: 1000,
            all_partitions: false,
            follow: false,
            contents: false,
            time_limit: None,
            is_pasted: false,
        }
    }
}
