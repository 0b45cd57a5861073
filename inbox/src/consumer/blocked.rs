//! Telling a slow handler from one that an outage kept waiting.
//!
//! A commit keeps its locks while it waits for a synchronous standby, so the handlers behind it
//! time out on a connection that works. So do those that stage while the outbox is locked.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use oncebox_driver::{DatabaseError, Param, SqlClass};

use super::{engine::Engine, retry::LONGEST_OUTAGE_WAIT};
use crate::{Error, ErrorKind, inbox::millis};

/// A quicker failure waited for nothing, unless Postgres says so.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
/// A standby that is there answers much sooner.
const STANDBY_WAIT: Duration = Duration::from_secs(1);

/// Only this role's commits are visible, but the consumer's own get stuck like any other.
const OBSTACLE: &str = "
    select 'commits wait for a synchronous standby' from pg_catalog.pg_stat_activity
    where wait_event = 'SyncRep' and query_start < now() - $1 * interval '1 ms'
    union all
    select format('another transaction has locked the table %s', relation::regclass)
    from pg_catalog.pg_locks join pg_catalog.pg_class on pg_class.oid = relation
    where database = (select oid from pg_catalog.pg_database where datname = current_database())
      and relnamespace = to_regnamespace('{schema}') and relkind = 'r'
      and mode in ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
      and locktype = 'relation'
    limit 1";

/// The last obstacle that any attempt met, and when.
#[derive(Default)]
pub(super) struct LastObstacle(Mutex<Option<(Instant, String)>>);

impl LastObstacle {
    /// An outage can end between a handler's timeout and the look at its cause. So an obstacle also
    /// excuses the attempts that were running when it was seen, and the retries that follow.
    fn update(&self, found: Option<String>, started: Instant) -> Option<String> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(obstacle) = found {
            *last = Some((Instant::now(), obstacle));
        }
        last.clone()
            .filter(|(seen, _)| started <= *seen + LONGEST_OUTAGE_WAIT)
            .map(|(_, obstacle)| obstacle)
    }
}

impl Engine {
    /// Turns the failure of an attempt into an outage, if there is one.
    pub(super) async fn excuse_if_blocked(&self, error: Error, started: Instant) -> Error {
        let spends_attempt = matches!(error.kind(), ErrorKind::Handler | ErrorKind::Rejected);
        if !spends_attempt || (started.elapsed() < SHORTEST_WAIT && !error.is_server_timeout()) {
            return error;
        }
        let found = self.obstacle().await;
        match found.map(|found| self.last_obstacle.update(found, started)) {
            Ok(Some(obstacle)) => {
                Error::new(ErrorKind::Unavailable, format!("{obstacle}: {error}"))
            }
            Ok(None) => error,
            // A role that may never look must still be able to set a message aside.
            Err(refusal) if is_lasting(&refusal) => error,
            Err(outage) => outage,
        }
    }

    async fn obstacle(&self) -> Result<Option<String>, Error> {
        let wait = STANDBY_WAIT.min(self.settings().handler_timeout / 2);
        let params = [Param::BigInt(Some(millis(wait)))];
        let rows = self.store().statement(OBSTACLE, &params).await?;
        Ok(rows.first().map(|row| row.get(0)).transpose()?)
    }
}

fn is_lasting(error: &Error) -> bool {
    let class = error.downcast_ref().and_then(DatabaseError::class);
    matches!(class, Some(SqlClass::NoPrivilege | SqlClass::Cancelled))
}
