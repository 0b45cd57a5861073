//! libpq's password file and connection service file.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use encoding_rs::UTF_8;

use super::syntax::Pairs;
use crate::{error::Error, file};

fn read(path: &Path) -> io::Result<String> {
    Ok(UTF_8.decode(&file::read(path)?).0.into_owned())
}

/// The password on the first line that matches port, database and user, for the first of `hosts`
/// that has one. Or else why there is none.
pub(super) fn password(file: &Path, hosts: &[&str], rest: [&str; 3]) -> Result<String, String> {
    let unusable = |reason: &str| format!("cannot use the password file {file:?}: {reason}");
    let text = read(file).map_err(|error| match error.kind() {
        // The name may be a misplaced password.
        ErrorKind::NotFound => "the password file does not exist".to_owned(),
        _ => unusable(&error.to_string()),
    })?;
    let find = |host: &&str| {
        text.lines().find_map(|line| {
            let mut fields = password_fields(line).into_iter();
            let matches = |wanted| fields.next().is_some_and(|f| f == "*" || f == wanted);
            let found = !line.starts_with('#') && [*host].into_iter().chain(rest).all(matches);
            fields.next().filter(|_| found)
        })
    };
    let wanted = [&hosts[..1], &rest].concat().join(":");
    let wanted = wanted.escape_debug();
    Err(unusable(&match hosts.iter().find_map(find) {
        Some(password) if !password.is_empty() => return Ok(password),
        Some(_) => format!("its line for {wanted} has an empty password"),
        None if text.trim().is_empty() => "it is empty".to_owned(),
        None => format!("it has no line for {wanted}"),
    }))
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

/// The parameters under `[name]` in the first file that has such a section. A file that cannot be
/// read is not passed over, since the next may have another host under that name.
pub(super) fn service(
    name: &str,
    named: Option<PathBuf>,
    optional: impl Iterator<Item = PathBuf>,
) -> Result<Pairs, Error> {
    let heading = format!("[{name}]");
    for file in named
        .into_iter()
        .chain(optional.filter(|file| file.exists()))
    {
        let unreadable = |error| Error::settings(format!("cannot read {file:?}: {error}"));
        let text = read(&file).map_err(unreadable)?;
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
