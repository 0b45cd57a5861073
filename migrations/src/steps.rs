//! The numbered steps, which change tables and data.

use oncebox_core::{SCHEMA_VERSION, Schema};
use refinery::Migration;

/// A released step is never edited, since its checksum is in users' databases. Functions are installed
/// only together with a step, so a release that changes nothing but a function adds an empty step.
const STEPS: [(&str, &str); SCHEMA_VERSION as usize] = [
    ("V1__install", include_str!("../steps/1_install.sql")),
    ("V2__release_2", include_str!("../steps/2_release_2.sql")),
    ("V3__release_3", include_str!("../steps/3_release_3.sql")),
];

/// The first steps were released with functions in them, and had these checksums in the default
/// schema. We cannot compute those for another schema, so we write no history for these steps: an
/// older release passes over a missing row, but would refuse a wrong one.
const FORMER_CHECKSUMS: [u64; 2] = [9511381362020404825, 2793261508427723468];

fn all(schema: &Schema) -> impl Iterator<Item = Migration> {
    let parse = |(name, sql)| Migration::unapplied(name, &schema.render(sql));
    (STEPS.map(parse).into_iter()).map(|step| step.expect("the names in STEPS are well formed"))
}

/// The SQL of the steps after version `from` that get no row in the history.
pub(crate) fn unrecorded(from: u32) -> String {
    let steps = STEPS[..FORMER_CHECKSUMS.len()].iter().skip(from as usize);
    steps.map(|(_, sql)| format!("\n{sql}")).collect()
}

/// The steps that refinery runs and records.
pub(crate) fn recorded(schema: &Schema) -> Vec<Migration> {
    all(schema).skip(FORMER_CHECKSUMS.len()).collect()
}

/// For the row of an unrecorded step, whether an earlier release can have written it. `None` for other rows.
pub(crate) fn is_former(schema: &Schema, row: &Migration) -> Option<bool> {
    let (step, former) =
        (all(schema).zip(FORMER_CHECKSUMS)).find(|(step, _)| step.version() == row.version())?;
    let is_default = *schema == Schema::default();
    Some(row.name() == step.name() && (row.checksum() == former) == is_default)
}
