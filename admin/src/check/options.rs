//! What to check for.

use oncebox_migrations::Access;

/// What to check for. By default, that a relay can run as this connection's role.
#[derive(Clone, Debug)]
#[must_use]
pub struct CheckOptions {
    pub(super) access: Vec<Access>,
    pub(super) role: Option<String>,
    pub(super) topics: Vec<String>,
    pub(super) relay_name: Option<String>,
    pub(super) transactions: bool,
    pub(super) kafka: bool,
}

impl Default for CheckOptions {
    fn default() -> Self {
        Self {
            access: vec![Access::Relay],
            role: None,
            topics: Vec::new(),
            relay_name: None,
            transactions: true,
            kafka: false,
        }
    }
}

impl CheckOptions {
    /// The jobs to check for. Kafka is checked for [`Access::Relay`].
    pub fn access(mut self, jobs: impl IntoIterator<Item = Access>) -> Self {
        self.access = jobs.into_iter().collect();
        self
    }

    /// Checks Kafka whatever the jobs are.
    pub fn kafka(mut self, kafka: bool) -> Self {
        self.kafka = kafka;
        self
    }

    /// Checks this role's grants instead of the connection's own.
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.role = Some(role.into());
        self
    }

    /// Checks this topic, as well as those with pending events.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.push(topic.into());
        self
    }

    /// The name that the relay is given. The default is the one stored in the schema.
    pub fn relay_name(mut self, name: impl Into<String>) -> Self {
        self.relay_name = Some(name.into());
        self
    }

    /// Whether the relay uses Kafka transactions. It does unless it delivers at least once.
    pub fn transactions(mut self, transactions: bool) -> Self {
        self.transactions = transactions;
        self
    }
}
