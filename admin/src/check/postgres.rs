//! Checks of the server's settings, the schema's version, its sequences and its timers.

use oncebox_core::SCHEMA_VERSION;
use oncebox_inbox::store::Runner;

use super::report::{CheckReport, Verdict};
use crate::{database::Database, error::ErrorKind, timers::summary::TimerStatus};

const SEQUENCE_FAULTS: &str = "select fault || '. ' || advice from {schema}.sequence_faults()";

/// Each is an SQL condition that means trouble, with its weight and its fix.
const TROUBLES: [(&str, Verdict, &str); 7] = [
    (
        "current_setting('server_version_num')::integer < 130000",
        Verdict::Fail,
        "oncebox needs Postgres 13 or later: upgrade the server",
    ),
    (
        "current_setting('transaction_read_only') = 'on'",
        Verdict::Fail,
        "the server is read-only: connect to the primary",
    ),
    (
        "current_setting('fsync') = 'off'",
        Verdict::Fail,
        "a power cut can lose committed events: set fsync = on",
    ),
    (
        "current_setting('full_page_writes') = 'off'",
        Verdict::Warn,
        "a power cut can corrupt tables, unless the storage prevents torn pages: set full_page_writes = on",
    ),
    (
        "current_setting('synchronous_commit') = 'off'",
        Verdict::Warn,
        "a crash can undo a commit that staged events, after it was reported: set synchronous_commit = on",
    ),
    (
        "current_setting('synchronous_standby_names') = '' and exists (select from pg_stat_replication)",
        Verdict::Warn,
        "replication is asynchronous, so a failover can lose commits and resend events: set synchronous_standby_names",
    ),
    (
        "current_setting('autovacuum') = 'off'",
        Verdict::Warn,
        "the outbox will grow without limit: set autovacuum = on",
    ),
];

pub(super) async fn check_server(database: &Database, report: &mut CheckReport) {
    let conditions = TROUBLES.map(|(condition, ..)| condition).join(", ");
    let row = database
        .row(&format!("select array[{conditions}]"), &[])
        .await;
    let Some(found) = report.require(
        "durability",
        row.and_then(|row| Ok(row.get::<Vec<bool>>(0)?)),
    ) else {
        return;
    };
    if !found.contains(&true) {
        report.add(
            Verdict::Ok,
            "durability",
            "commits are durable, and the server takes writes",
        );
    }
    for ((_, verdict, message), _) in TROUBLES.into_iter().zip(found).filter(|(_, found)| *found) {
        report.add(verdict, "durability", message);
    }
}

/// Returns whether the schema is there to be checked further.
pub(super) async fn check_schema(database: &Database, report: &mut CheckReport) -> bool {
    let result = database.check_schema().await;
    let missing = result
        .as_ref()
        .is_err_and(|error| error.kind() == ErrorKind::Schema);
    if report.require("schema", result).is_some() {
        report.add(
            Verdict::Ok,
            "schema",
            format_args!("\"{}\" serves version {SCHEMA_VERSION}", database.schema),
        );
    }
    !missing
}

pub(super) async fn check_sequences(database: &Database, report: &mut CheckReport) {
    let faults = database.values::<String>(SEQUENCE_FAULTS, &[]).await;
    let Some(faults) = report.require("sequences", faults) else {
        return;
    };
    if faults.is_empty() {
        report.add(Verdict::Ok, "sequences", "none is behind its table");
    }
    for fault in faults {
        report.add(Verdict::Fail, "sequences", fault);
    }
}

pub(super) async fn check_timers(database: &Database, report: &mut CheckReport) {
    if let Ok(TimerStatus {
        overdue_seconds: Some(seconds),
        ..
    }) = TimerStatus::read(database, None).await
    {
        let list = database.schema.command("timers list --overdue");
        report.add(
            Verdict::Warn,
            "timers",
            format_args!(
                "some have been due for {seconds:.0} s: see `{list}`. They wait while no relay publishes, \
                 and while an open transaction has them locked"
            ),
        );
    }
}
