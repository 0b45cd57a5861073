//! Checks that the API which the last release's manual shows is still there. `.ci/api` runs it.
//!
//! It reads rustdoc's pages, since they show a type where users find it, whichever crate defines it.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use regex::Regex;

const CRATES: [&str; 7] = [
    "admin",
    "connect",
    "inbox",
    "migrations",
    "outbox",
    "relay",
    "testkit",
];

#[test]
fn all_that_the_manual_showed_is_still_there() -> Result<()> {
    let folder = |name| env::var_os(name).map(PathBuf::from);
    let docs = folder("ONCEBOX_TEST_DOCS").context("run this test through .ci/api")?;
    let list = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/api/released.txt");
    if let Some(released_docs) = folder("ONCEBOX_TEST_RELEASED_DOCS") {
        let manual = fs::read_to_string(released_docs.join("manual.txt"))?;
        fs::write(&list, shown(api(&released_docs)?, &manual)?)?;
    }

    let (released, current) = (fs::read_to_string(list)?, api(&docs)?);
    assert!(released.contains("pub fn builder("));
    let lines = released.split_inclusive('\n');
    let current: BTreeSet<_> = current.iter().map(|line| as_reexported(line)).collect();
    let is_gone = |line: &&str| !current.contains(&as_reexported(line));
    let gone: String = lines.filter(is_gone).collect();
    assert!(
        gone.is_empty(),
        "changed or removed since the release:\n{gone}"
    );
    Ok(())
}

/// The lines whose item and member both stand in the manual's code. A builder counts with its type.
fn shown(api: BTreeSet<String>, manual: &str) -> Result<String> {
    let (code, word) = (Regex::new(r"(?s)```.*?```|`[^`]*`")?, Regex::new(r"\w+")?);
    let words = code
        .find_iter(manual)
        .flat_map(|code| word.find_iter(code.as_str()));
    let words: BTreeSet<_> = words.map(|word| word.as_str()).collect();
    let names = Regex::new(
        r"^[^:]*?(\w+?)(?:Builder)?: (?:.*?\b(?:fn|const|struct|enum|trait|type|feature) )?(\w+)",
    )?;
    let is_shown = |line: &String| {
        names.captures(line).is_some_and(|names| {
            let (_, [item, member]) = names.extract();
            (words.contains(item) || line.starts_with("oncebox-")) && words.contains(member)
        })
    };
    Ok(api.into_iter().filter(is_shown).collect())
}

/// rustdoc spells `Self` out on the page of a type that another crate defines.
/// And no program can tell whether private fields have names.
fn as_reexported(line: &str) -> String {
    let item = line.split_once(':').map_or(line, |(item, _)| item);
    let name = item.rsplit('.').next().unwrap_or(item);
    line.replace("-> Self\n", &format!("-> {name}\n"))
        .replace("(/* private fields */);", " { /* private fields */ }")
}

/// A line for each feature, item, method, field and variant.
fn api(docs: &Path) -> Result<BTreeSet<String>> {
    let features = fs::read_to_string(docs.join("features.txt"))?;
    let mut lines: BTreeSet<_> = features.split_inclusive('\n').map(String::from).collect();
    lines.retain(|line| {
        CRATES
            .iter()
            .any(|name| line.starts_with(&format!("oncebox-{name}:")))
    });
    let mut folders = CRATES
        .map(|name| docs.join(format!("oncebox_{name}")))
        .to_vec();
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|ending| ending == "html") {
                let item = path.strip_prefix(docs)?.with_extension("");
                let signatures = signatures(&fs::read_to_string(&path)?)?;
                lines.extend(
                    signatures
                        .iter()
                        .map(|text| format!("{}: {text}\n", item.display())),
                );
            }
        }
    }
    Ok(lines)
}

fn signatures(page: &str) -> Result<Vec<String>> {
    // The manual's examples are compiled, which checks the traits that they rely on.
    let borrowed = Regex::new(
        r#"(?s)<h2 id="(deref-methods|[a-z-]*-implementations|implementors|foreign-impls).*"#,
    )?;
    // A declaration counts whole, so that a new variant, field or required method shows as a change.
    let signature = Regex::new(
        r#"(?s)<pre class="rust item-decl">(.*?)</pre>|<h\d class="code-header">(.*?)</h\d>"#,
    )?;
    let markup = Regex::new(r"<summary.*?</summary>|<[^>]*>|ⓘ")?;
    let page = borrowed.replace_all(page, "");
    let text = |found: regex::Captures<'_>| {
        let (_, [html]) = found.extract();
        let text = markup
            .replace_all(&html.replace("<div", " <div"), "")
            .into_owned();
        let text = text
            .replace("&lt;", "<")
            .replace("&gt;", ">")
            .replace("&amp;", "&");
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        // What is non-exhaustive may grow, and its variants and fields have headers of their own.
        match text.split_once(" {") {
            Some((head, _)) if head.starts_with("#[non_exhaustive]") => head.to_owned(),
            _ => text,
        }
    };
    let field = Regex::new(r#"(?s)<span id="structfield[^>]*>.*?<code>(.*?)</code>"#)?;
    let found = signature
        .captures_iter(&page)
        .chain(field.captures_iter(&page));
    Ok(found
        .map(text)
        .filter(|text| !text.starts_with("impl"))
        .collect())
}
