//! A stand-in for a service outside Postgres.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use uuid::Uuid;

/// Stands in for a payment, mail or SMS provider. A rollback does not undo its effects, and it drops a
/// call whose idempotency key it has seen. Clones share their effects.
///
/// In [hostile mode](crate::Kit::hostile), a handler that calls it without a key has each effect twice.
#[derive(Debug)]
pub struct Provider<T>(Arc<Mutex<(Vec<T>, HashSet<Uuid>)>>);

impl<T> Provider<T> {
    /// A provider that has had no call.
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// Has the effect, unless an earlier call had this key.
    pub fn call(&self, idempotency_key: Option<Uuid>, effect: T) {
        let (effects, keys) = &mut *self.0.lock();
        if idempotency_key.is_none_or(|key| keys.insert(key)) {
            effects.push(effect);
        }
    }

    /// What has happened, in order.
    pub fn effects(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.0.lock().0.clone()
    }
}

impl<T> Clone for Provider<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Provider<T> {
    fn default() -> Self {
        Self::new()
    }
}
