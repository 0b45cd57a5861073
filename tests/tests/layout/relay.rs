//! The relay's parts stand on each other in one order, and the fleet stands above them all.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::modules;

/// Lowest first. The files beside these folders may be used by all of them.
const PARTS: [&str; 6] = ["store", "publish", "lead", "supervisor.rs", "fleet", "cli"];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../relay/src")
}

#[test]
fn no_part_uses_one_that_stands_on_it() -> Result<()> {
    let level = |file: &Path| (PARTS.iter()).position(|part| file.starts_with(source().join(part)));
    let mut upward = modules::imports(&source().join("lib.rs"))?;
    upward.retain(|(from, to)| level(from).is_some() && level(from) < level(to));
    assert!(upward.is_empty(), "these imports lead upward: {upward:#?}");
    Ok(())
}

#[test]
fn the_plain_relay_has_none_of_the_fleets_words() -> Result<()> {
    for (part, foreign) in [
        ("store", &["fleet", "seat"][..]),
        ("publish", &["fleet", "seat"]),
        ("lead", &["fleet", "seat", "share", "turn"]),
    ] {
        for entry in fs::read_dir(source().join(part))? {
            let file = entry?.path();
            for word in words(&fs::read_to_string(&file)?) {
                assert!(
                    !foreign.contains(&word.trim_end_matches('s')),
                    "{} speaks of a {word}: that belongs in relay/src/fleet/",
                    file.display()
                );
            }
        }
    }
    Ok(())
}

/// In lower case, with names such as `backlog_seat` and `FleetHost` taken apart.
fn words(text: &str) -> Vec<String> {
    let is_one_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic() && b.is_ascii_lowercase()
            || a.is_ascii_uppercase() && b.is_ascii_uppercase()
    };
    let words = text.as_bytes().chunk_by(is_one_word);
    (words.map(|word| String::from_utf8_lossy(word).to_lowercase())).collect()
}
