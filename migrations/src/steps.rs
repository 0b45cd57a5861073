//! The numbered steps, which change tables and data, and their record in `schema_history`.

use oncebox_core::{
    Connection, SCHEMA_VERSION, Schema,
    hash::{hash_of, start_of},
};

use crate::Error;

/// Each step's name and SQL. A released step is never edited, since its checksum is in users'
/// databases. Functions are installed only together with a step, so a release that changes nothing
/// but a function adds a step that holds only a comment.
const STEPS: [(&str, &str); SCHEMA_VERSION as usize] = [
    ("install", include_str!("../steps/1_install.sql")),
    ("release_2", include_str!("../steps/2_release_2.sql")),
    ("release_3", include_str!("../steps/3_release_3.sql")),
];

/// The first steps were released with functions in them. These are the checksums of that text for
/// the default schema. For another schema they cannot be computed, so these steps are no longer
/// recorded: an older release passes over a missing row, but would refuse a wrong one.
const RELEASED_WITH_FUNCTIONS: [u64; 2] = [9511381362020404825, 2793261508427723468];

/// The last column says whether the functions call the schema by another name.
const HISTORY: &str = "
    select version, name, checksum, exists (
        select from pg_proc where pronamespace = '{schema}'::regnamespace and proname = 'relay_restamp'
            and strpos(prosrc, '{schema}.') = 0)
    from {schema}.schema_history order by version";

fn checksum(schema: &Schema, sql: &str) -> u64 {
    u64::from_be_bytes(start_of(&hash_of(&[Some(schema.render(sql).as_bytes())])))
}

/// The SQL of the steps after version `from`, with their rows for the history.
pub(crate) fn after(schema: &Schema, from: u32) -> String {
    let mut script = String::new();
    for (version, (name, sql)) in (1..).zip(STEPS).skip(from as usize) {
        script += &format!("\n-- Step {version}.\n\n{sql}");
        if version > RELEASED_WITH_FUNCTIONS.len() {
            script += &format!(
                "\ninsert into {{schema}}.schema_history (version, name, applied_on, checksum)\n\
                 values ({version}, '{name}', to_char(now() at time zone 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS\"Z\"'), '{}');\n",
                checksum(schema, sql),
            );
        }
    }
    script
}

/// The last step that has run, or 0. Fails if the history does not match this release's steps.
pub(crate) async fn last_applied(
    mut connection: Connection<'_>,
    schema: &Schema,
) -> Result<u32, Error> {
    let mut last = 0;
    for row in connection.query(schema, HISTORY, &[]).await? {
        last = row.get::<i32>(0)?.max(0) as u32;
        let recorded = row.get::<Option<&str>>(2)?.and_then(|sum| sum.parse().ok());
        if row.get(3)? || !matches(schema, last, row.get(1)?, recorded) {
            return Err(Error::new(format!(
                "cannot migrate: step {last} in the history is not this release's: \
                 schema \"{schema}\" was renamed or its history was edited, so undo that"
            )));
        }
    }
    Ok(last)
}

fn matches(schema: &Schema, version: u32, name: Option<&str>, recorded: Option<u64>) -> bool {
    let place = (version as usize).wrapping_sub(1);
    let Some(&(our_name, sql)) = STEPS.get(place) else {
        // A newer release's step. The view `schema_version` says whether this one can still work.
        return true;
    };
    let is_ours = |recorded| match RELEASED_WITH_FUNCTIONS.get(place) {
        Some(&released) => (recorded == released) == (*schema == Schema::default()),
        None => recorded == checksum(schema, sql),
    };
    name == Some(our_name) && recorded.is_some_and(is_ours)
}
