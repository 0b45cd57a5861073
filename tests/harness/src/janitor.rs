//! Leaves no process or folder behind.
//!
//! Destructors cannot do that: statics are never dropped, and nothing runs on SIGKILL. So every
//! child joins one process group, and a shell outside it waits for this program to end.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;

struct Janitor {
    /// Does nothing but keep the process group in existence.
    group_leader: Child,
    root: PathBuf,
    _shell: Child,
}

fn janitor() -> Result<&'static Janitor> {
    static JANITOR: OnceLock<Result<Janitor>> = OnceLock::new();
    let janitor = JANITOR.get_or_init(start).as_ref();
    janitor.map_err(|error| anyhow!("cannot start the clean-up shell: {error:#}"))
}

fn start() -> Result<Janitor> {
    let root = open_folder("oncebox", std::env::temp_dir())?.keep();
    let group_leader = spawn_apart(&mut Command::new("/bin/cat"))?;
    let shell = spawn_apart(
        Command::new("/bin/sh")
            .args(["-c", include_str!("janitor.sh"), "oncebox-janitor"])
            .arg(group_leader.id().to_string())
            .arg(&root),
    )?;
    Ok(Janitor {
        group_leader,
        root,
        _shell: shell,
    })
}

/// In a group of its own, so that Ctrl-C does not reach it, and on a pipe that closes when we end.
fn spawn_apart(command: &mut Command) -> std::io::Result<Child> {
    command.process_group(0).stdin(Stdio::piped());
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// Other users may enter it, because root runs Postgres as one of them.
fn open_folder(name: &str, parent: PathBuf) -> Result<TempDir> {
    let folder = TempDir::with_prefix_in(format!("{name}-"), parent)?;
    fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
    Ok(folder)
}

/// Starts a child that is killed when this program ends.
pub(crate) fn spawn(command: &mut Command) -> Result<Child> {
    command.process_group(janitor()?.group_leader.id().try_into()?);
    let child = command.spawn();
    child.with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// Has the container of this name removed when this program ends.
pub(crate) fn adopt_container(name: &str) -> Result<()> {
    let note = janitor()?.root.join(format!("{name}.container"));
    Ok(fs::write(note, format!("{name}\n"))?)
}

/// An empty folder that is removed when dropped, or else when this program ends.
pub fn scratch_folder(name: &str) -> Result<TempDir> {
    open_folder(name, janitor()?.root.clone())
}
