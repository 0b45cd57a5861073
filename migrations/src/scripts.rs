//! The numbered SQL files, for refinery and as plain text.

use oncebox_core::{SCHEMA_VERSION, Schema};
use refinery::Migration;

use crate::Error;

/// A released file is never edited: its checksum is in users' databases.
const FILES: [(&str, &str); SCHEMA_VERSION as usize] = [
    ("V1__install", include_str!("../sql/V1__install.sql")),
    ("V2__release_2", include_str!("../sql/V2__release_2.sql")),
    ("V3__release_3", include_str!("../sql/V3__release_3.sql")),
];

/// Runs before the steps of an upgrade, so that none of them waits for a lock while it holds others.
pub(crate) const LOCKS: &str = include_str!("../sql/locks.sql");

/// Our own history, apart from that of an application that uses refinery too.
pub(crate) const HISTORY_TABLE: &str = "{schema}.schema_history";

/// Creates the schema and refinery's table, asking for the right to do so only if they are missing.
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

pub(crate) fn migrations(schema: &Schema) -> Vec<Migration> {
    let parse = |(name, sql)| {
        Migration::unapplied(name, &schema.render(sql)).expect("the names in FILES are well formed")
    };
    FILES.into_iter().map(parse).collect()
}

/// Plain SQL that takes the schema from version `from` to the latest; 0 installs it.
///
/// Run it in one transaction, as Flyway, `sqlx migrate` and `psql -1` do. It writes the same history
/// as [`migrate`](crate::migrate), so the two can be mixed.
///
/// # Errors
/// If `from` is newer than this release knows.
pub fn sql(schema: &Schema, from: u32) -> Result<String, Error> {
    let migrations = migrations(schema);
    let Some(pending) = migrations.get(from as usize..) else {
        return Err(Error::new(format!(
            "there is no schema version {from}: this release knows versions up to {SCHEMA_VERSION}"
        )));
    };
    let mut script = format!("-- oncebox: schema version {from} to {SCHEMA_VERSION}.\n");
    if from == 0 {
        script += &schema.render(PREAMBLE);
    } else if !pending.is_empty() {
        script += &schema.render(LOCKS);
    }
    let history = schema.render(HISTORY_TABLE);
    for migration in pending {
        script += &format!(
            "\n{}\ninsert into {history} (version, name, applied_on, checksum)\n\
             values ({}, '{}', to_char(now() at time zone 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS\"Z\"'), '{}');\n",
            migration.sql().unwrap_or_default(),
            migration.version(),
            migration.name(),
            migration.checksum(),
        );
    }
    Ok(script)
}
