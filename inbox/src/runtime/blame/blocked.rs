//! Evidence that tells a slow handler from one that an outage kept waiting.
//!
//! A commit keeps its locks while it waits for a synchronous standby, so the handlers behind it
//! time out on a connection that works. So do those that stage while the outbox is locked.

use std::time::{Duration, Instant};

use oncebox_core::{DatabaseError, SqlClass};
use parking_lot::Mutex;

use super::decide::LONGEST_OUTAGE_WAIT;
use crate::{
    error::Error,
    store::{handle::Store, server},
};

/// A quicker failure waited for nothing, unless Postgres says so.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
/// A standby that is there answers much sooner.
const STANDBY_WAIT: Duration = Duration::from_secs(1);

/// The last blocker that any attempt met, and when.
#[derive(Default)]
pub(crate) struct LastBlocker(Mutex<Option<(Instant, String)>>);

impl LastBlocker {
    /// An outage can end between a handler's timeout and the look at its cause. So a blocker also
    /// excuses the attempts that were running when it was seen, and the retries that follow.
    fn update(&self, found: Option<String>, started: Instant) -> Option<String> {
        let mut last = self.0.lock();
        if let Some(blocker) = found {
            *last = Some((Instant::now(), blocker));
        }
        last.clone()
            .filter(|(seen, _)| started <= *seen + LONGEST_OUTAGE_WAIT)
            .map(|(_, blocker)| blocker)
    }

    /// The outage, if there is one, that explains the `error` of an attempt that `started` then.
    pub(crate) async fn find(
        &self,
        store: &Store,
        handler_timeout: Duration,
        error: &Error,
        started: Instant,
    ) -> Option<Error> {
        if started.elapsed() < SHORTEST_WAIT && !error.is_server_timeout() {
            return None;
        }
        match server::find_blocker(store, STANDBY_WAIT.min(handler_timeout / 2)).await {
            Ok(found) => {
                let blocker = self.update(found, started)?;
                Some(Error::unavailable(format!("{blocker}: {error}")))
            }
            // A role that may never look must still be able to set a message aside.
            Err(refusal) if is_lasting(&refusal) => None,
            Err(outage) => Some(outage),
        }
    }
}

fn is_lasting(error: &Error) -> bool {
    let class = error.downcast_ref().and_then(DatabaseError::class);
    matches!(class, Some(SqlClass::NoPrivilege | SqlClass::Cancelled))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocker_excuses_the_attempts_around_it_and_no_later_one() {
        let (last, started) = (LastBlocker::default(), Instant::now());
        assert_eq!(last.update(None, started), None);
        let lock = Some("a lock".to_owned());
        assert_eq!(last.update(lock.clone(), started), lock);
        assert_eq!(last.update(None, started + LONGEST_OUTAGE_WAIT), lock);
        assert_eq!(
            last.update(None, Instant::now() + 2 * LONGEST_OUTAGE_WAIT),
            None
        );
    }
}
