//! What the service and its control have in common.

use std::time::Duration;

use anyhow::Result;
use deadpool_postgres::{Manager, Pool};
use tokio_postgres::NoTls;

use crate::bank::{self, Leg};

pub(crate) const DEBIT_CONSUMER: &str = "debit";

pub(super) const POOL_SIZE: usize = 6;

/// Each of its two consumers has a pool.
pub(crate) const CONNECTIONS: usize = 2 * POOL_SIZE;

/// Short, so that a storm spends its time meeting faults rather than waiting them out.
pub(crate) const SESSION_MS: &str = "6000";

pub(super) const HANDLER_TIMEOUT: Duration = Duration::from_secs(3);

/// Each leg's consumer name and topic.
pub(crate) fn source(leg: Leg) -> (&'static str, &'static str) {
    match leg {
        Leg::Debit => (DEBIT_CONSUMER, bank::REQUESTS),
        Leg::Credit => ("credit", bank::DEBITED),
    }
}

pub(super) fn pool() -> Result<Pool> {
    let manager = Manager::new(std::env::var("DATABASE_URL")?.parse()?, NoTls);
    Ok(Pool::builder(manager).max_size(POOL_SIZE).build()?)
}
