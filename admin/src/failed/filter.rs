//! Which failures of the outbox or of a consumer to list.

/// Which failures to list. By default, the oldest 100 of those that wait for an operator.
#[derive(Clone, Debug)]
#[must_use]
pub struct FailedFilter {
    pub(super) topic: Option<String>,
    pub(super) discarded: bool,
    pub(super) limit: u32,
}

impl Default for FailedFilter {
    fn default() -> Self {
        Self {
            topic: None,
            discarded: false,
            limit: 100,
        }
    }
}

impl FailedFilter {
    /// Only this topic.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topic = Some(topic.into());
        self
    }

    /// Lists what was discarded instead, newest first.
    pub fn discarded(mut self, discarded: bool) -> Self {
        self.discarded = discarded;
        self
    }

    /// The most to list.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = limit;
        self
    }
}
