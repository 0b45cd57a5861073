//! How a fleet's process and its outboxes are doing.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::health::Health;

/// A live view of one process of a fleet, for a health check. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct FleetHealth(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    is_member: bool,
    /// Why it is not.
    cause: Option<String>,
    outboxes: BTreeMap<String, Health>,
}

impl FleetHealth {
    /// What is wrong with the process itself. No outbox's trouble counts.
    pub fn problem(&self) -> Option<String> {
        let state = self.0.lock();
        let cause = state.cause.as_ref().map(|cause| format!(": {cause}"));
        (!state.is_member).then(|| {
            format!(
                "not in the fleet's Kafka group{}",
                cause.unwrap_or_default()
            )
        })
    }

    /// The outboxes that have fallen to this process, by name.
    pub fn outboxes(&self) -> BTreeMap<String, Health> {
        self.0.lock().outboxes.clone()
    }

    pub(super) fn set_member(&self, is_member: bool) {
        metrics::gauge!("oncebox_fleet_member").set(u8::from(is_member));
        let mut state = self.0.lock();
        state.is_member = is_member;
        state.cause.take_if(|_| is_member);
    }

    pub(super) fn note_cause(&self, cause: String) {
        self.0.lock().cause = Some(cause);
    }

    pub(super) fn set_outbox(&self, name: &str, health: Option<Health>) {
        match health {
            Some(health) => self.0.lock().outboxes.insert(name.to_owned(), health),
            None => self.0.lock().outboxes.remove(name),
        };
    }
}
