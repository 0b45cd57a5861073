//! What a consumer has said about how it reads, which lets us find ids as it does.

use std::time::SystemTime;

use oncebox_core::Row;
use oncebox_inbox::{Bare, Ids, Message, MessageId, store::reports};

use crate::{database::Database, error::Result};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) topics: Vec<String>,
    pub(crate) has_reported: bool,
    /// `None` for a custom one too.
    pub(crate) id_source: Option<Ids>,
    bare: Bare,
    pub(crate) window_ms: Option<i64>,
    pub(crate) retention_ms: Option<i64>,
    pub(crate) at_most_once: bool,
    pub(crate) paused_at: Option<SystemTime>,
}

/// A record's id for one consumer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ConsumerId {
    /// As its handler sees it.
    pub(crate) seen: MessageId,
    /// As its inbox has it, which can be with its topic or source.
    pub(crate) stored: Vec<u8>,
}

impl ConsumerId {
    /// For `inbox_known_as`.
    pub(crate) fn bare(&self) -> Option<Vec<u8>> {
        Some(self.seen.stored().into_owned()).filter(|bare| *bare != self.stored)
    }
}

impl Settings {
    /// Those of every Kafka consumer, or of one.
    pub(crate) async fn read(database: &Database, name: Option<&str>) -> Result<Vec<Self>> {
        let rows = reports::consumers(database, name, &[]).await?;
        rows.iter().map(Self::from_row).collect()
    }

    pub(crate) fn reads(&self, topic: &str) -> bool {
        self.topics.iter().any(|own| own == topic)
    }

    pub(crate) fn id_of(&self, message: &Message) -> Option<ConsumerId> {
        let (seen, stored) = self.id_source.as_ref()?.of(message, &self.bare)?;
        Some(ConsumerId { seen, stored })
    }

    fn from_row(row: &Row) -> Result<Self> {
        let id_source: Option<&str> = row.named("id_source")?;
        let window_ms: Option<i64> = row.named("window_ms")?;
        Ok(Self {
            name: row.named("consumer")?,
            topics: row.named("topics")?,
            has_reported: id_source.is_some(),
            id_source: id_source.and_then(|text| Ids::reported(text, window_ms.is_some())),
            bare: Bare {
                topic: row.named("bare_topic")?,
                source: row.named("bare_source")?,
            },
            window_ms,
            retention_ms: row.named("retention_ms")?,
            at_most_once: row.named("at_most_once")?,
            paused_at: row.named("paused_at")?,
        })
    }
}
