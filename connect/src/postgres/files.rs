//! libpq's password file and connection service file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::syntax::Pairs;
use crate::error::Error;

/// The password on the first line that matches host, port, database and user.
pub(super) fn password(file: &Path, wanted: [&str; 4]) -> Option<String> {
    let text = fs::read(file).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| {
        let mut fields = password_fields(line).into_iter();
        let mut matches = |wanted| fields.next().is_some_and(|f| f == "*" || f == wanted);
        let found = !line.starts_with('#') && wanted.into_iter().all(&mut matches);
        fields.next().filter(|_| found)
    })
}

fn password_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => field.push(chars.next().unwrap_or('\\')),
            ':' => fields.push(std::mem::take(&mut field)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}

/// The parameters under `[name]` in the first of `files` that has such a section.
pub(super) fn service(name: &str, files: impl Iterator<Item = PathBuf>) -> Result<Pairs, Error> {
    let heading = format!("[{name}]");
    for file in files {
        let text = fs::read_to_string(&file).unwrap_or_default();
        let mut lines = (1..).zip(text.lines().map(str::trim));
        if !lines.any(|(_, line)| line == heading) {
            continue;
        }
        return lines
            .take_while(|(_, line)| !line.starts_with('['))
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            .map(|(number, line)| match line.split_once('=') {
                Some((key, value)) => Ok((key.trim().to_owned(), value.trim().to_owned())),
                None => Err(Error::settings(format!(
                    "{}, line {number}: expected key=value",
                    file.display()
                ))),
            })
            .collect();
    }
    Err(Error::settings(format!(
        "no Postgres service {name:?} in PGSERVICEFILE, ~/.pg_service.conf or PGSYSCONFDIR"
    )))
}
