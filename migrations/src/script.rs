//! The SQL that installs or upgrades the schema: the locks, the steps, the functions and the rights.

use oncebox_core::{SCHEMA_VERSION, Schema};

use crate::{Error, grants, steps};

pub(crate) const LATEST: u32 = SCHEMA_VERSION as u32;

macro_rules! functions {
    ($($file:literal)*) => {
        concat!($("\n", include_str!(concat!("../functions/", $file, ".sql"))),*)
    };
}

/// Every function and view. A function in `language sql` must come after those that it calls.
const FUNCTIONS: &str = functions!(
    "version" "arguments" "row_security" "clock" "history" "sequences" "stage" "schedule" "claim"
    "relay_lease" "relay_batches" "relay_chores" "relay_doubts" "relay_holds" "relay_timers" "relay_peek"
    "inbox_claims" "inbox_identity" "inbox_offsets" "inbox_tally" "inbox_set_aside" "inbox_pruning"
    "inbox_reports" "inbox_reruns"
);

/// Our own history, apart from that of an application that uses refinery too.
pub(crate) const HISTORY: &str = "{schema}.schema_history";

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
    if from > LATEST {
        return Err(Error::new(format!(
            "there is no schema version {from}: this release knows versions up to {LATEST}"
        )));
    }
    let preamble = if from == 0 { PREAMBLE } else { "" };
    let mut script = format!("-- oncebox: schema version {from} to {LATEST}.\n");
    script += &schema.render(&(preamble.to_owned() + &before_recorded_steps(from)));
    for step in steps::recorded(schema) {
        if step.version() as u32 > from {
            script += &format!(
                "\n{}\ninsert into {} (version, name, applied_on, checksum)\n\
                 values ({}, '{}', to_char(now() at time zone 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS\"Z\"'), '{}');\n",
                step.sql().unwrap_or_default(),
                schema.render(HISTORY),
                step.version(),
                step.name(),
                step.checksum(),
            );
        }
    }
    Ok(script + &schema.render(&after_steps(from)))
}

pub(crate) fn before_recorded_steps(from: u32) -> String {
    match from {
        1..LATEST => include_str!("../locks.sql").to_owned() + &steps::unrecorded(from),
        _ => steps::unrecorded(from),
    }
}

pub(crate) fn after_steps(from: u32) -> String {
    match from {
        // A plain `create` fails if the application has a function of the same name, rather than replace it.
        0 => FUNCTIONS.into(),
        1..LATEST => {
            // A function that is replaced keeps its grants, and whatever of the user's depends on it.
            let functions = FUNCTIONS
                .replace("\ncreate function", "\ncreate or replace function")
                .replace("\ncreate view", "\ncreate or replace view");
            let (retired, rights) = (include_str!("../retired.sql"), grants::pass_on(from));
            // Checking a function's body would wait for the tables that it reads, while we hold others.
            let check = "set local check_function_bodies to";
            format!("\n{retired}{check} off;\n{functions}{check} default;\n\n{rights}")
        }
        _ => String::new(),
    }
}
