//! The SQL that installs or upgrades the schema. [`migrate`](crate::migrate) runs the same script
//! that `oncebox sql` prints.

use oncebox_core::{SCHEMA_VERSION, Schema};

use crate::{Error, grants, steps};

macro_rules! functions {
    ($($file:literal)*) => {
        concat!($("\n", include_str!(concat!("../functions/", $file, ".sql"))),*)
    };
}

/// Every function and view. A function in `language sql` must come after those that it calls.
const FUNCTIONS: &str = functions!(
    "version" "arguments" "row_security" "clock" "history" "sequences" "stage" "schedule" "claim"
    "relay_lease" "relay_batches" "relay_doubts" "relay_holds" "relay_timers" "relay_peek"
    "inbox_claims" "inbox_identity" "inbox_offsets" "inbox_set_aside" "inbox_pruning" "inbox_reports"
    "inbox_reruns"
);

/// Creates the schema and its history, asking for the right to do so only if they are missing.
pub(crate) const PREAMBLE: &str = "\
do $$ begin
    if current_setting('server_version_num')::integer < 130000 then
        raise 'oncebox needs Postgres 13 or later';
    end if;
    if to_regnamespace('{schema}') is null then
        create schema {schema};
    end if;
    if to_regclass('{schema}.schema_history') is null then
        create table {schema}.schema_history (
            version integer primary key, name varchar(255), applied_on varchar(255), checksum varchar(255)
        );
    end if;
end $$;
";

/// Plain SQL that takes the schema from version `from` to the latest; 0 installs it.
///
/// Run it in one transaction, as Flyway, `sqlx migrate` and `psql -1` do. It writes the same history
/// as [`migrate`](crate::migrate), so the two can be mixed.
///
/// # Errors
/// If `from` is newer than this release knows.
pub fn sql(schema: &Schema, from: u32) -> Result<String, Error> {
    const LATEST: u32 = SCHEMA_VERSION as u32;
    let parts = match from {
        // Replacing nothing, it fails on an application's function that has the name of one of ours.
        0 => vec![
            PREAMBLE.into(),
            steps::after(schema, from),
            FUNCTIONS.into(),
        ],
        1..LATEST => vec![
            include_str!("../locks.sql").into(),
            steps::after(schema, from),
            include_str!("../retired.sql").into(),
            // A function that is replaced keeps its grants, and whatever of the user's depends on it.
            FUNCTIONS
                .replace("\ncreate function", "\ncreate or replace function")
                .replace("\ncreate view", "\ncreate or replace view"),
            grants::pass_on(from),
        ],
        LATEST => Vec::new(),
        _ => {
            return Err(Error::new(format!(
                "there is no schema version {from}: this release knows versions up to {LATEST}"
            )));
        }
    };
    let script = schema.render(&parts.join("\n"));
    Ok(format!(
        "-- oncebox: schema version {from} to {LATEST}.\n{script}"
    ))
}
