//! Certificates and secrets on disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use oncebox_harness::scratch_folder;
use tempfile::TempDir;

/// A folder for the files that a client is pointed at.
pub(crate) struct Files(TempDir);

impl Files {
    pub(crate) fn new() -> Result<Self> {
        scratch_folder("credentials").map(Self)
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Writes a file that only its owner can read, as libpq demands, and returns its path.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<String> {
        let path = self.path(name);
        fs::write(&path, contents)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        Ok(path)
    }
}
