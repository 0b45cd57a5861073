//! The shape of the code: which crate may use which, and no files that import each other in a circle.

mod circles;
mod modules;
mod relay;
mod tables;

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::Value;

/// Each published crate, and all of ours that it may depend on.
const LAYERS: [(&str, &[&str]); 8] = [
    ("core", &[]),
    ("connect", &["core"]),
    ("migrations", &["core", "connect"]),
    ("outbox", &["core", "connect", "migrations"]),
    ("inbox", &["core", "connect", "migrations"]),
    (
        "testkit",
        &["core", "connect", "migrations", "outbox", "inbox"],
    ),
    (
        "admin",
        &["core", "connect", "migrations", "outbox", "inbox"],
    ),
    (
        "relay",
        &["core", "connect", "migrations", "outbox", "inbox", "admin"],
    ),
];

fn packages() -> Result<Vec<Value>> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .output()?;
    let mut metadata: Value = serde_json::from_slice(&output.stdout)?;
    Ok(serde_json::from_value(metadata["packages"].take())?)
}

fn each<'a>(list: &'a Value, field: &'a str) -> impl Iterator<Item = &'a str> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(move |item| item[field].as_str())
}

#[test]
fn each_crate_depends_only_on_those_above_it() -> Result<()> {
    let mut published = packages()?;
    published.retain(|package| package["publish"].is_null());
    assert_eq!(published.len(), LAYERS.len(), "give each crate its layer");
    for (name, allowed) in LAYERS {
        let package = published
            .iter()
            .find(|package| package["name"] == format!("oncebox-{name}"));
        let dependencies = each(&package.context(name)?["dependencies"], "name");
        for ours in dependencies.filter_map(|name| name.strip_prefix("oncebox-")) {
            assert!(allowed.contains(&ours), "{name} must not depend on {ours}");
        }
    }
    Ok(())
}

#[test]
fn no_files_import_each_other_in_a_circle() -> Result<()> {
    let mut found = BTreeSet::new();
    for package in packages()? {
        for root in each(&package["targets"], "src_path") {
            found.extend(circles::find(&modules::imports(Path::new(root))?));
        }
    }
    assert!(found.is_empty(), "these imports form circles: {found:#?}");
    Ok(())
}

#[test]
fn a_circle_is_found_behind_a_reexport_and_in_an_expression() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let circles_if = |b: &str| {
        for (name, text) in [
            ("lib.rs", "mod a; mod b; pub use a::A;"),
            ("a.rs", "use super::b; pub struct A(b::B);"),
            ("b.rs", b),
        ] {
            fs::write(folder.path().join(name), text)?;
        }
        anyhow::Ok(circles::find(&modules::imports(&folder.path().join("lib.rs"))?).len())
    };
    assert_eq!(circles_if("pub struct B;")?, 0);
    assert_eq!(circles_if("use crate::{A as Other}; pub struct B;")?, 2);
    assert_eq!(
        circles_if("pub struct B; fn f() { crate::a::A::new(); }")?,
        2
    );
    Ok(())
}
