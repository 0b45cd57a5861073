//! The reader's terminal: one shell that keeps its folder, variables and jobs from step to step.

use std::{
    cell::Cell,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use oncebox_harness::{Process, eventually_within};

/// A step may compile librdkafka, or wait for another build's lock on the target folder.
const LONGEST_STEP: Duration = Duration::from_secs(30 * 60);

/// Runs `0.sh`, `1.sh` and so on as they appear, and ends at the first command that fails.
const SHELL: &str = r#"
set -e
for ((step = 0; ; step++)); do
    until [[ -e $TMPDIR/$step.sh ]]; do sleep 0.1; done
    source "$TMPDIR/$step.sh" >"$TMPDIR/$step.out"
    echo "$PWD" >"$TMPDIR/folder"
    touch "$TMPDIR/$step.done"
done
"#;

pub(crate) struct Terminal {
    shell: Process,
    temporary: PathBuf,
    next_step: Cell<usize>,
}

impl Terminal {
    pub(crate) fn open(checkout: &Path, temporary: &Path) -> Result<Self> {
        let mut shell = bash(checkout);
        shell.env("TMPDIR", temporary).args(["-c", SHELL]);
        Ok(Self {
            shell: Process::spawn("terminal", shell)?,
            temporary: temporary.to_owned(),
            next_step: Cell::new(0),
        })
    }

    /// Returns what the commands printed on standard output.
    pub(crate) async fn run(&self, commands: &str) -> Result<String> {
        let step = self.next_step.replace(self.next_step.get() + 1);
        let file = |extension| self.temporary.join(format!("{step}.{extension}"));
        fs::write(file("new"), commands)?;
        fs::rename(file("new"), file("sh"))?;
        let ended = || async { Ok(file("done").exists() || self.shell.exit_status().is_some()) };
        eventually_within(LONGEST_STEP, &format!("this ends:\n{commands}"), ended).await?;
        let printed = fs::read_to_string(file("out")).unwrap_or_default();
        ensure!(file("done").exists(), "this failed:\n{commands}\n{printed}");
        Ok(printed)
    }

    /// Writes a file under the shell's current folder.
    pub(crate) async fn save(&self, path: &str, code: &str) -> Result<()> {
        let folder = self.folder()?;
        ensure!(
            folder.starts_with(&self.temporary),
            "{path} would be saved in the checkout"
        );
        Ok(tokio::fs::write(folder.join(path), code).await?)
    }

    /// The logs that the page's background jobs have written.
    pub(crate) fn logs(&self) -> String {
        let files = self.folder().and_then(|folder| Ok(fs::read_dir(folder)?));
        (files.into_iter().flatten().flatten())
            .map(|file| file.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "log"))
            .map(|path| {
                let log = fs::read_to_string(&path).unwrap_or_default();
                format!("---- {} ----\n{log}", path.display())
            })
            .collect()
    }

    fn folder(&self) -> Result<PathBuf> {
        let folder = fs::read_to_string(self.temporary.join("folder"))?;
        Ok(folder.trim_end().into())
    }
}

/// A shell in the checkout, whose builds reuse what the workspace has compiled.
pub(crate) fn bash(checkout: &Path) -> Command {
    let mut bash = Command::new("bash");
    // The page's topics have fixed names, so it gets servers of its own. Some build scripts would
    // run again because of the variables that Cargo sets for a test.
    let unwanted = [
        "ONCEBOX_TEST_POSTGRES_URL",
        "ONCEBOX_TEST_KAFKA_BROKERS",
        "DATABASE_",
        "KAFKA_",
        "PG",
        "CARGO_PKG_",
        "CARGO_MANIFEST_",
    ];
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if unwanted.iter().any(|prefix| text.starts_with(prefix)) {
            bash.env_remove(name);
        }
    }
    bash.current_dir(checkout)
        .env("CARGO_TARGET_DIR", checkout.join("target"))
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("PSQLRC", "/dev/null")
        .env("no_proxy", "127.0.0.1");
    bash
}
