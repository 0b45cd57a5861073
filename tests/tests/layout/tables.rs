//! Each table's statements have one home for each crate that uses it.

use std::{fs, path::Path};

use anyhow::Result;
use regex::Regex;

/// The start of some tables' names, and where statements may name them. The first row that fits decides.
const HOMES: [(&str, &[&str]); 4] = [
    (
        "inbox_(set_aside|discarded)",
        &["inbox/src/store/set_aside/"],
    ),
    ("(inbox|operator_history)", &["inbox/src/store/"]),
    ("relay", &["relay/src/store/", "admin/src/store/"]),
    (
        "outbox",
        &[
            "outbox/src/",
            "relay/src/store/",
            "admin/src/store/",
            "testkit/src/tables.rs",
        ],
    ),
];

#[test]
fn statements_name_a_table_only_in_its_home() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    // A name that is followed by a bracket without a space is a function's.
    let table = Regex::new(r"\{schema\}\}?\.(\w+)\b[^(]")?;
    let homes = HOMES.map(|(start, homes)| (Regex::new(&format!("^{start}")).unwrap(), homes));
    let crates = ["outbox", "inbox", "testkit", "admin", "relay"];
    let mut paths = crates.map(|name| format!("{name}/src")).to_vec();
    let (mut at_home, mut astray) = (0, Vec::new());
    while let Some(path) = paths.pop() {
        for entry in fs::read_dir(root.join(&path)).into_iter().flatten() {
            paths.push(format!("{path}/{}", entry?.file_name().display()));
        }
        if !path.ends_with(".rs") {
            continue;
        }
        for found in table.captures_iter(&fs::read_to_string(root.join(&path))?) {
            match homes.iter().find(|(start, _)| start.is_match(&found[1])) {
                Some((_, homes)) if homes.iter().any(|home| path.starts_with(home)) => at_home += 1,
                Some(_) => astray.push(format!("{} in {path}", &found[1])),
                None => {}
            }
        }
    }
    assert!(at_home > 0 && astray.is_empty(), "{astray:#?}");
    Ok(())
}
