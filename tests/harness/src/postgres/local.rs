//! The processes and the folder of a server that was started here.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::Database;
use crate::installed::{give_to_server, libfaketime, postgres_binaries, server_command};
use crate::process::{read_log, send};
use crate::{Process, eventually, free_port, procfs, run, scratch_folder};

#[derive(Debug)]
pub(super) struct LocalServer {
    pub(super) port: u16,
    postmaster: Mutex<Option<Arc<Process>>>,
    folder: TempDir,
}

impl LocalServer {
    /// A port and a folder, with no data yet.
    pub(super) fn new() -> Result<Self> {
        let folder = scratch_folder("postgres")?;
        give_to_server(folder.path())?;
        Ok(Self {
            port: free_port()?,
            postmaster: Mutex::default(),
            folder,
        })
    }

    /// The janitor looks for `data/postmaster.pid`.
    pub(super) fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// If this file exists at the start, it holds how far the server's clock is off.
    fn clock(&self) -> PathBuf {
        self.folder.path().join("clock")
    }

    pub(super) fn offset_clock(&self, seconds: i64) -> Result<()> {
        // The server must never read half a file.
        let next = self.clock().with_extension("next");
        fs::write(&next, format!("{seconds:+}\n"))?;
        Ok(fs::rename(next, self.clock())?)
    }

    pub(super) fn share_clock(&self, command: &mut Command) -> Result<()> {
        command
            .env("LD_PRELOAD", libfaketime()?)
            .env("FAKETIME_TIMESTAMP_FILE", self.clock())
            .env("FAKETIME_CACHE_DURATION", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        Ok(())
    }

    /// Gives it a clock of its own, with the same offset, if `other` has one.
    pub(super) fn copy_clock_of(&self, other: &Self) -> Result<()> {
        if other.clock().exists() {
            fs::copy(other.clock(), self.clock())?;
        }
        Ok(())
    }

    pub(super) fn log(&self) -> String {
        read_log(&self.folder.path().join("log"))
    }

    pub(super) fn command(&self, program: &str) -> Result<Command> {
        server_command(&postgres_binaries()?.join(program), self.folder.path())
    }

    pub(super) fn append(&self, file: &str, text: &str) -> Result<()> {
        let mut file = File::options().append(true).open(self.data().join(file))?;
        Ok(file.write_all(text.as_bytes())?)
    }

    pub(super) async fn launch(&self) -> Result<()> {
        let mut command = self.command("postgres")?;
        command.args(["-D", "data", "-p", &self.port.to_string()]);
        if self.clock().exists() {
            self.share_clock(&mut command)?;
        }
        let log = self.folder.path().join("log");
        let postmaster = Arc::new(Process::spawn_logging_to("postgres", command, &log)?);
        *self.postmaster.lock().unwrap() = Some(postmaster.clone());
        let admin = Database::superuser(self.port);
        let connects = || async { admin.connect().await.map(|_| true) };
        postmaster.wait_until("Postgres answers", connects).await
    }

    fn running(&self) -> Option<Arc<Process>> {
        let postmaster = self.postmaster.lock().unwrap().clone();
        postmaster.filter(|process| process.exit_status().is_none())
    }

    /// Signals the whole server, and returns the ids of the postmaster's children.
    pub(super) fn signal(&self, signal: Signal) -> Result<Vec<u32>> {
        let postmaster = self.running().context("Postgres is not running")?;
        // A frozen postmaster neither starts nor reaps a child, so the list stays true.
        postmaster.freeze()?;
        let children = procfs::children(postmaster.pid());
        for &child in &children {
            let _ = send(child, signal);
        }
        postmaster.signal(signal)?;
        if signal != Signal::SIGSTOP {
            let _ = postmaster.thaw();
        }
        Ok(children)
    }

    pub(super) async fn crash(&self) -> Result<()> {
        let children = self.signal(Signal::SIGKILL)?;
        eventually("Postgres is gone", || async {
            Ok(self.running().is_none() && !children.iter().any(|&pid| procfs::is_alive(pid)))
        })
        .await?;

        // The lock file names a process id that may be reused, and a shared memory segment that
        // only a restart would free.
        let lock_file = self.data().join("postmaster.pid");
        let lock = fs::read_to_string(&lock_file)?;
        fs::remove_file(lock_file)?;
        let memory = lock.lines().nth(6).unwrap_or_default();
        if let Some(segment) = memory.split_whitespace().nth(1) {
            let _ = run(Command::new("ipcrm").args(["-m", segment])).await;
        }
        Ok(())
    }

    pub(super) async fn stop(&self) -> Result<()> {
        if let Some(postmaster) = self.running() {
            self.signal(Signal::SIGCONT)?;
            postmaster.signal(Signal::SIGINT)?;
            postmaster.wait().await?;
        }
        Ok(())
    }
}

impl Drop for LocalServer {
    /// An immediate shutdown, which unlike SIGKILL ends the backends and frees the shared memory.
    fn drop(&mut self) {
        let Some(postmaster) = self.running() else {
            return;
        };
        let _ = self.signal(Signal::SIGCONT);
        let _ = postmaster.signal(Signal::SIGQUIT);
        let deadline = Instant::now() + Duration::from_secs(10);
        while postmaster.exit_status().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
