//! Runs the script in one transaction, and one migrator at a time.

use std::time::Duration;

use oncebox_core::{Connection, Limits, SCHEMA_VERSION, Schema};
use tokio_postgres::{Client, IsolationLevel};

use crate::{
    Error,
    script::{PREAMBLE, sql},
    steps,
};

/// Brings the schema up to date, and returns the versions that this call applied.
///
/// Any number of callers may run at once, also through PgBouncer. A newer schema that this release
/// can use is left alone. With deadpool, pass `&mut client` as it is.
///
/// It waits up to a minute for open transactions on the tables that it changes, and holds up
/// other transactions only briefly meanwhile.
///
/// # Errors
/// If Postgres refuses, or the schema's history does not match this release. Nothing is changed then.
pub async fn migrate(client: &mut Client, schema: &Schema) -> Result<Vec<u32>, Error> {
    // At a stricter level, the snapshot would date from before the wait for the lock.
    let builder = client
        .build_transaction()
        .isolation_level(IsolationLevel::ReadCommitted);
    let tx = builder.start().await?;
    // A migrator that freezes must not keep the others out for ever, and one that is killed while
    // it waits for its turn must not leave its backend for ever.
    let limits = Limits::default()
        .idle(Duration::from_secs(60))
        .lock_wait(Duration::from_secs(300));
    tx.batch_execute(&limits.apply()).await?;
    let lock = "select pg_advisory_xact_lock(hashtextextended('oncebox migrate ' || $1, 0))";
    Connection::Tokio(tx.client())
        .query(schema, lock, &[&schema.name()])
        .await?;
    // A backstop. An upgrade takes its table locks first, with far shorter waits.
    tx.batch_execute("set local lock_timeout = '10s'").await?;
    tx.batch_execute(&schema.render(PREAMBLE)).await?;

    let from = steps::last_applied(Connection::Tokio(tx.client()), schema).await?;
    let pending = Vec::from_iter(from + 1..=SCHEMA_VERSION as u32);
    if !pending.is_empty() {
        tx.batch_execute(&sql(schema, from)?).await?;
    }
    schema.check_version(Connection::Tokio(tx.client())).await?;
    tx.commit().await?;
    Ok(pending)
}
