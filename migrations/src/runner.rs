//! Runs an upgrade in one transaction, and one migrator at a time. refinery takes no lock of its own.

use std::time::Duration;

use oncebox_core::{Connection, Limits, Row, Schema};
use refinery::{Migration, Runner};
use refinery_core::traits::r#async::{AsyncMigrate, AsyncQuery, AsyncTransaction};
use time::OffsetDateTime;
use tokio_postgres::{Client, IsolationLevel, Transaction};

use crate::{
    Error,
    script::{HISTORY, LATEST, PREAMBLE, after_steps, before_recorded_steps},
    steps,
};

/// Whether the functions call the schema by another name, and whether it has our view of its version.
/// Flyway's history was once a table of the same name.
const LOOK: &str = "
    select exists (
        select from pg_proc where pronamespace = '{schema}'::regnamespace and proname = 'relay_restamp'
            and strpos(prosrc, '{schema}.') = 0
    ), exists (
        select from pg_attribute where attrelid = to_regclass('{schema}.schema_version') and attname = 'oldest_compatible')";
const READ_VERSION: &str = "select version from {schema}.schema_version";
const READ_HISTORY: &str = "
    select version, coalesce(name, ''), coalesce(checksum, '') from {schema}.schema_history order by version";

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

    let mut connection = Connection::Tokio(tx.client());
    let installed = installed_version(&mut connection, schema).await?;
    let rows = connection.query(schema, READ_HISTORY, &[]).await?;
    let history = rows.iter().map(|row| step_of(row, schema));
    let mut history = history.collect::<Result<Vec<_>, _>>()?;
    let from = (history.last()).map_or(installed, |last| installed.max(last.version() as u32));
    history.retain(|row| steps::is_former(schema, row).is_none());
    // A schema-only dump or a test suite's cleaner keeps the work of a step, and loses its row.
    let mut steps = steps::recorded(schema);
    steps.retain(|step| {
        step.version() as u32 > from || history.iter().any(|row| row.version() == step.version())
    });

    tx.batch_execute(&schema.render(&before_recorded_steps(from)))
        .await?;
    // Missing steps are those of a newer release. The version check judges whether that is safe.
    let mut runner = Runner::new(&steps).set_abort_missing(false);
    runner.set_migration_table_name(schema.render(HISTORY));
    let ran = runner.run_async(&mut Locked(&tx, history)).await;
    ran.map_err(|error| match error.kind() {
        refinery::error::Kind::Connection(_, cause) => Error::new(cause.to_string()),
        _ => not_ours(schema, &error.to_string()),
    })?;
    tx.batch_execute(&schema.render(&after_steps(from))).await?;
    schema.check_version(connection).await?;
    tx.commit().await?;
    Ok(Vec::from_iter(from + 1..=LATEST))
}

/// 0 if nothing is installed.
async fn installed_version(connection: &mut Connection<'_>, schema: &Schema) -> Result<u32, Error> {
    let look = connection.query(schema, LOOK, &[]).await?.remove(0);
    if look.get(0)? {
        return Err(not_ours(schema, "its functions name another schema"));
    }
    if !look.get::<bool>(1)? {
        return Ok(0);
    }
    let rows = connection.query(schema, READ_VERSION, &[]).await?;
    Ok(rows[0].get::<i32>(0)?.max(0) as u32)
}

fn step_of(row: &Row, schema: &Schema) -> Result<Migration, Error> {
    let (version, checksum) = (row.get::<i32>(0)?.max(0), row.get::<&str>(2)?.parse());
    let wrong = || not_ours(schema, &format!("step {version} is not this release's"));
    let (name, any_date) = (row.get(1)?, OffsetDateTime::UNIX_EPOCH);
    let step = Migration::applied(version as _, name, any_date, checksum.map_err(|_| wrong())?);
    match steps::is_former(schema, &step) {
        Some(false) => Err(wrong()),
        _ => Ok(step),
    }
}

fn not_ours(schema: &Schema, symptom: &str) -> Error {
    Error::new(format!(
        "cannot migrate: {symptom}: schema \"{schema}\" was renamed or its history was edited, so undo that"
    ))
}

/// refinery's view of our transaction, with the history that was read under its lock.
struct Locked<'a>(&'a Transaction<'a>, Vec<Migration>);

impl AsyncTransaction for Locked<'_> {
    type Error = Error;

    async fn execute<'a, T: Iterator<Item = &'a str> + Send + 'a>(
        &'a mut self,
        queries: T,
    ) -> Result<usize, Error> {
        let queries = Vec::from_iter(queries);
        self.0.batch_execute(&queries.join("\n;")).await?;
        Ok(queries.len())
    }
}

impl AsyncQuery<Vec<Migration>> for Locked<'_> {
    async fn query<'a>(&'a mut self, _: &'a str) -> Result<Vec<Migration>, Error> {
        Ok(self.1.clone())
    }
}

impl AsyncMigrate for Locked<'_> {
    /// The preamble has made the table. refinery's own statement needs the right to create it even
    /// when it exists.
    fn assert_migrations_table_query(_: &str) -> String {
        String::new()
    }
}
