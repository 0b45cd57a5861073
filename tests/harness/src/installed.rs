//! Finding installed programs, and the account that runs them.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use nix::unistd::{Uid, User};

/// A variable's value, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Looks on the `PATH`, then in `other_folders`.
pub(crate) fn find(program: &str, other_folders: &[PathBuf]) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(other_folders.iter().cloned())
        .map(|folder| folder.join(program))
        .find(|candidate| candidate.is_file())
}

/// The folder that holds `initdb`, `postgres` and the client programs.
pub(crate) fn postgres_binaries() -> Result<PathBuf> {
    let initdb = match variable("ONCEBOX_TEST_POSTGRES_BIN") {
        Some(folder) => Path::new(&folder).join("initdb"),
        None => find("initdb", &debian_postgres_folders()).context(
            "Postgres is not installed: run `apt install postgresql` or `brew install postgresql`, \
             or set ONCEBOX_TEST_POSTGRES_BIN to the folder that holds initdb",
        )?,
    };
    let mut folder = initdb.canonicalize().with_context(|| {
        let missing = initdb.display();
        format!("there is no {missing}: set ONCEBOX_TEST_POSTGRES_BIN to the folder that holds it")
    })?;
    folder.pop();
    Ok(folder)
}

/// Debian keeps the server's programs off the `PATH`. The newest version comes first.
fn debian_postgres_folders() -> Vec<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let mut folders: Vec<_> = versions.flatten().map(|v| v.path().join("bin")).collect();
    folders.sort_by(|a, b| b.cmp(a));
    folders
}

/// The library that gives one program a clock of its own.
pub(crate) fn libfaketime() -> Result<PathBuf> {
    let folder = format!("/usr/lib/{}-linux-gnu/faketime", env::consts::ARCH);
    let library = Path::new(&folder).join("libfaketime.so.1");
    let found = library.is_file().then_some(library);
    found.context("libfaketime is not installed: run `apt install faketime`")
}

/// Postgres and PgBouncer refuse to run as root, so root borrows another account for them.
fn server_account() -> Result<Option<User>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let user = User::from_name("postgres")?.or(User::from_name("nobody")?);
    let user = user.context("running as root needs a user named postgres or nobody")?;
    Ok(Some(user))
}

/// A command that runs in `folder` under the servers' account.
pub(crate) fn server_command(program: &Path, folder: &Path) -> Result<Command> {
    let mut command = Command::new(program);
    command.current_dir(folder);
    if let Some(user) = server_account()? {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    ignore_libpq_variables(&mut command);
    Ok(command)
}

/// A `PGHOST` or `PGOPTIONS` that was meant for another server must not steer a test.
fn ignore_libpq_variables(command: &mut Command) {
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PG") {
            command.env_remove(name);
        }
    }
}

/// Makes the servers' account the owner of `path`.
pub(crate) fn give_to_server(path: &Path) -> Result<()> {
    if let Some(user) = server_account()? {
        nix::unistd::chown(path, Some(user.uid), Some(user.gid))?;
    }
    Ok(())
}

/// One of Postgres's client programs, with no arguments yet.
pub(crate) fn postgres_client(name: &str) -> Result<Command> {
    let mut command = Command::new(postgres_binaries()?.join(name));
    ignore_libpq_variables(&mut command);
    Ok(command)
}
