//! Files that hold a secret.

use std::path::Path;

use super::arguments::may_hold_a_secret;
use crate::Error;

/// A file's text, without the line ending and byte order mark that editors add.
pub(super) fn read_secret(flag: &str, file: &Path) -> Result<String, Error> {
    oncebox_connect::file::read_secret(file).map_err(|error| {
        // The secret itself is often given in place of its file, and seldom names a real folder.
        let name = file.to_string_lossy();
        let is_path = file.parent().is_some_and(Path::is_dir) && !may_hold_a_secret(&name);
        Error::settings(if is_path || file.exists() {
            format!("cannot read {file:?}: {error}")
        } else {
            format!("cannot read the file that {flag} or its variable names: {error}")
        })
    })
}
