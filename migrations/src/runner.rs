//! Runs refinery inside one locked transaction. refinery takes no lock of its own.

use std::time::Duration;

use oncebox_core::{Connection, Limits, SCHEMA_VERSION, Schema};
use refinery::{Migration, Runner};
use refinery_core::traits::r#async::{AsyncMigrate, AsyncQuery, AsyncTransaction};
use time::OffsetDateTime;
use tokio_postgres::{Client, IsolationLevel, Transaction};

use crate::{
    Error,
    scripts::{HISTORY_TABLE, LOCKS, PREAMBLE, migrations},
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
    let is_upgrade = format!("select from {HISTORY_TABLE} having max(version) < {SCHEMA_VERSION}");
    if !tx
        .query_typed(&schema.render(&is_upgrade), &[])
        .await?
        .is_empty()
    {
        tx.batch_execute(&schema.render(LOCKS)).await?;
    }

    // Missing files are those of a newer release; the version check judges whether that is safe.
    let mut runner = Runner::new(&migrations(schema)).set_abort_missing(false);
    runner.set_migration_table_name(schema.render(HISTORY_TABLE));
    let report = runner
        .run_async(&mut Locked(&tx))
        .await
        .map_err(|error| explain(&error, schema))?;
    schema.check_version(Connection::Tokio(tx.client())).await?;
    tx.commit().await?;
    let applied = report.applied_migrations().iter();
    Ok(applied
        .map(|migration| migration.version() as u32)
        .collect())
}

fn explain(error: &refinery::Error, schema: &Schema) -> Error {
    Error::new(match error.kind() {
        refinery::error::Kind::Connection(_, cause) => cause.to_string(),
        _ => format!(
            "cannot migrate: {error}: schema \"{schema}\" was renamed or its history was edited, so undo that"
        ),
    })
}

struct Locked<'a>(&'a Transaction<'a>);

impl AsyncTransaction for Locked<'_> {
    type Error = Error;

    async fn execute<'a, T: Iterator<Item = &'a str> + Send + 'a>(
        &'a mut self,
        queries: T,
    ) -> Result<usize, Error> {
        let mut count = 0;
        for query in queries {
            self.0.batch_execute(query).await?;
            count += 1;
        }
        Ok(count)
    }
}

impl AsyncQuery<Vec<Migration>> for Locked<'_> {
    async fn query<'a>(&'a mut self, query: &'a str) -> Result<Vec<Migration>, Error> {
        let rows = self.0.query_typed(query, &[]).await?;
        let parse = |row: &tokio_postgres::Row| {
            // A checksum that is no number counts as a wrong one. The date plays no part.
            let checksum = row.try_get::<_, String>(3)?.parse().unwrap_or_default();
            let version = row.try_get::<_, i32>(0)?;
            Ok(Migration::applied(
                version as _,
                row.try_get(1)?,
                OffsetDateTime::UNIX_EPOCH,
                checksum,
            ))
        };
        rows.iter().map(parse).collect()
    }
}

impl AsyncMigrate for Locked<'_> {
    /// The preamble has made the table. refinery's own statement needs the right to create it even
    /// when it exists.
    fn assert_migrations_table_query(_: &str) -> String {
        String::new()
    }
}
