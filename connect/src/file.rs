//! Reads files of settings and secrets up to a limit, so that a wrong name, such as a log's or a
//! device's, costs little.
//!
//! An error gives only the reason. The caller names the file, since it knows the setting, and
//! whether the name may be a misplaced secret.

use std::{
    fs::File,
    io::{Error, ErrorKind, Read, Result},
    path::Path,
};

use encoding_rs::UTF_8;

/// Reads up to 32 MiB, which is room for a bundle of certificates or a list of 100,000 entries.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    read_up_to(path.as_ref(), 32)
}

/// Reads up to 1 MiB, which is room for one client's settings.
pub fn read_small(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    read_up_to(path.as_ref(), 1)
}

/// Reads a password, URL or token of up to 1 MiB, without the byte order mark and the last line
/// breaks that editors add. A file with nothing but white space is refused as empty.
pub fn read_secret(path: impl AsRef<Path>) -> Result<String> {
    secret(&read_small(path)?)
}

pub(crate) fn secret(bytes: &[u8]) -> Result<String> {
    let problem = match UTF_8.decode(bytes) {
        (text, _, is_malformed) if is_malformed || text.contains('\0') => "it is not UTF-8 text",
        (text, ..) if text.trim().is_empty() => "it is empty",
        (text, ..) => {
            // Spaces at the end of the last line that has text can be part of a password.
            let (body, blank) = text.split_at(text.trim_end().len());
            return Ok([body, blank.split(['\r', '\n']).next().unwrap_or_default()].concat());
        }
    };
    Err(Error::new(ErrorKind::InvalidData, problem))
}

/// Advice, if `password` has characters that are more often an editor's or a shell's than its own.
pub fn stray_characters(password: &str) -> Option<&'static str> {
    let is_quoted = |quote| password.starts_with(quote) && password.ends_with(quote);
    let has_space = password.trim() != password || password.contains('\n');
    (has_space || is_quoted('"') || is_quoted('\'')).then_some(
        "the password has several lines, or white space or quotes round it: remove them unless they are part of it",
    )
}

fn read_up_to(path: &Path, mebibytes: u64) -> Result<Vec<u8>> {
    // A pipe or a device does not tell its size.
    let (limit, mut bytes) = (mebibytes << 20, Vec::new());
    if File::open(path)?.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        let problem = format!("it is over {mebibytes} MiB, so check that it is the right file");
        return Err(Error::new(ErrorKind::FileTooLarge, problem));
    }
    Ok(bytes)
}
