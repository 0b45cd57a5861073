//! What commands print. Users' text never reaches the terminal unescaped.

use std::{
    fmt,
    io::{self, Write},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

/// The command worked, and found something wrong.
#[derive(Debug)]
pub(super) struct Findings(pub(super) String);

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Findings {}

/// Prints a line. A reader that has gone, such as `head`, is no error.
pub(super) fn print(text: impl fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.to_string().trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// Columns without borders, so that ids are easy to copy. Cells are escaped.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(printable)));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// Text as it is, except for control characters and bytes that are not UTF-8.
pub(super) fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                // These reverse the direction of what follows.
                '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                    text.extend(c.escape_unicode())
                }
                _ if c.is_control() => text.extend(c.escape_default()),
                _ => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// A key or other value, cut to fit a table's cell.
pub(super) fn cell(bytes: Option<&[u8]>) -> String {
    const WIDTH: usize = 48;
    match bytes {
        None => "(none)".into(),
        Some(bytes) if bytes.len() > WIDTH => printable(&bytes[..WIDTH]) + "...",
        Some(bytes) => printable(bytes),
    }
}

/// Bytes in JSON: null, a string, or `{"hex": "..."}` if they are not UTF-8.
pub(super) fn json_bytes(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => json!({ "hex": hex::encode(bytes) }),
    })
}

pub(super) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

/// A rough age, such as `3m 12s`.
pub(super) fn age(seconds: f64) -> String {
    let full = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    full.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// `1 event`, `2 events`.
pub(super) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or_default() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// A bar on standard error, drawn only on a terminal.
pub(super) fn progress(what: &'static str, total: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}, {eta} left");
    ProgressBar::new(total)
        .with_message(what)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_stray_bytes_are_shown_not_obeyed() {
        assert_eq!(
            printable(b"caf\xc3\xa9 \x1b[2J\n\xff"),
            "café \\u{1b}[2J\\n\\xff"
        );
    }
}
