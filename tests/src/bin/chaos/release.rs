//! The last release's `chaos` program, which is also that release's command and service.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use oncebox_harness::Database;
use oncebox_migrations::Access;

use crate::plan::{ROLE_VARIABLE, Role};

#[derive(Clone, Copy)]
pub(crate) struct Release<'a>(pub(crate) &'a Path);

impl Release<'_> {
    pub(crate) fn migrate(self, database: &Database) -> Result<()> {
        self.run(&["migrate", "--database-url", &database.url()])
            .map(drop)
    }

    pub(crate) fn grants(self, job: Access, role: &str) -> Result<String> {
        let job = format!("{job:?}").to_lowercase();
        self.run(&["sql", "--grants", "--access", &job, "--role", role])
    }

    fn run(self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(self.0);
        command
            .env_clear()
            .env(ROLE_VARIABLE, format!("{:?}", Role::Relay));
        let output = command.args(arguments).output();
        let output = output.with_context(|| format!("cannot run {}", self.0.display()))?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}
