//! Questions about Postgres itself.

use std::time::Duration;

use oncebox_core::{Params, time::millis};

use super::{
    handle::{STATEMENT_TIMEOUT, SessionStore, Store},
    runner::Runner,
};
use crate::{
    error::Error,
    transaction::{Tx, within},
};

/// A dump's restore makes a table's key only once its rows are in.
const IDENTIFY: &str = "
    select {schema}.inbox_server(), count(*) = 3, {schema}.inbox_enter(null, null)
    from pg_catalog.pg_index where indisprimary and indrelid in (
        '{schema}.inbox'::regclass, '{schema}.inbox_offsets'::regclass, '{schema}.inbox_identity'::regclass)";

const ENTER: &str = "select {schema}.inbox_enter($1, $2)";

/// Only this role's commits are visible, but the consumer's own get stuck like any other.
const FIND_BLOCKER: &str = "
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

/// Checks the schema's version, and returns what identifies this run of Postgres.
pub(crate) async fn identify(store: &Store) -> Result<i64, Error> {
    let check = store.pool.transaction(STATEMENT_TIMEOUT, async |tx| {
        store.config.schema.check_version(tx.connection()).await?;
        let rows = store.config.query(tx.connection(), IDENTIFY, &[]).await?;
        if !rows[0].get::<bool>(1)? {
            let problem = "the inbox's tables lack their primary keys, as when the database is being restored";
            return Err(Error::unavailable(problem));
        }
        Ok(rows[0].get(0)?)
    });
    within(Some(STATEMENT_TIMEOUT), check).await
}

/// Gives `tx` the limits of a handler's transaction, and fails on another run of Postgres.
pub(crate) async fn enter(store: &SessionStore, tx: &mut Tx<'_>) -> Result<(), Error> {
    let params: Params = &[&store.server(), &store.handler_timeout_ms()];
    store.query(tx, ENTER, params).await.map(drop)
}

/// Describes what keeps every handler waiting, if anything does: a lock on one of our tables, or
/// a commit that has waited longer than `standby_wait`.
pub(crate) async fn find_blocker(
    store: &Store,
    standby_wait: Duration,
) -> Result<Option<String>, Error> {
    let params: Params = &[&millis(standby_wait)];
    let rows = store.rows(FIND_BLOCKER, params).await?;
    Ok(rows.first().map(|row| row.get(0)).transpose()?)
}

pub(crate) async fn database(store: &Store) -> Result<String, Error> {
    store.value("select current_database()::text", &[]).await
}
