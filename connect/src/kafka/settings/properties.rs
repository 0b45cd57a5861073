//! A Java properties file, however an editor saved it.

use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};
use java_properties::{LineContent, PropertiesIter};

use crate::{error::Error, file};

struct Entry {
    line: usize,
    key: String,
    value: String,
}

/// Hands `take` each key and value, and the words that name their file and line.
pub(super) fn load(path: &Path, mut take: impl FnMut(&str, &str, &str)) -> Result<(), Error> {
    // A file's content in place of its name would be shown, passwords and all.
    let name = path.to_string_lossy();
    let misplaced = !path.exists() && name.contains(['=', '@', ':', '\n']);
    let name = if misplaced {
        "the name given for a file of Kafka settings"
    } else {
        &name
    };
    let in_file = |problem| Error::settings(format!("{name}: {problem}"));
    let bytes = file::read_small(path).map_err(|error| in_file(error.to_string()))?;
    // It is lawful, and usual where one deployment needs no login.
    if bytes.trim_ascii().is_empty() {
        tracing::warn!("{name} is empty, so it gives Kafka no login and no TLS");
    }
    for Entry { line, key, value } in parse(&bytes).map_err(in_file)? {
        take(&key, &value, &format!("{name}: line {line}"));
    }
    Ok(())
}

fn parse(bytes: &[u8]) -> Result<Vec<Entry>, String> {
    // Java writes Latin-1 and editors write UTF-8. A byte order mark overrules both.
    let encoding = if str::from_utf8(bytes).is_ok() {
        UTF_8
    } else {
        WINDOWS_1252
    };
    let (text, ..) = encoding.decode(bytes);

    let mut entries = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        // The parser's own message may quote a secret.
        let line = line.map_err(|error| {
            let line = error.line_number().unwrap_or(1);
            format!("line {line}: a bad escape; write a backslash as two")
        })?;
        let number = line.line_number();
        if let LineContent::KVPair(key, value) = line.consume_content() {
            // Java's clients trim every value, passwords included.
            let value = value.trim();
            // People bring quotes along from shell scripts. Only in a password could they be meant.
            let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
            let value = match unquoted('"').or_else(|| unquoted('\'')) {
                Some(_) if key.ends_with("password") => {
                    return Err(format!(
                        "line {number}: remove the quotes round the password or, if they are part \
                         of it, set it outside this file"
                    ));
                }
                unquoted => unquoted.unwrap_or(value).to_owned(),
            };
            entries.push(Entry {
                line: number,
                key,
                value,
            });
        }
    }
    Ok(entries)
}
