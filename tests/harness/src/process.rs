//! Child processes with a captured log.

use std::borrow::BorrowMut;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{TIMEOUT, eventually, janitor, procfs};

/// How much of a log goes into a failure report.
const TAIL_LINES: usize = 40;

/// A running program, killed when dropped.
///
/// On drop it prints the end of its log, which the test runner shows if the test failed.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log: PathBuf,
    quiet: bool,
    _folder: Option<TempDir>,
}

impl Process {
    /// Starts `command`, with its standard output and error in one log.
    pub fn spawn(name: &str, command: impl BorrowMut<Command>) -> Result<Self> {
        let folder = janitor::scratch_folder("log")?;
        let mut process = Self::spawn_logging_to(name, command, &folder.path().join("log"))?;
        process._folder = Some(folder);
        process.quiet = false;
        Ok(process)
    }

    /// Starts `command` [quietly](Self::quiet), appending its output to a file of the caller's.
    pub fn spawn_logging_to(
        name: &str,
        mut command: impl BorrowMut<Command>,
        log: &Path,
    ) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let command = command.borrow_mut().stdin(Stdio::null());
        let child = janitor::spawn(command.stdout(file.try_clone()?).stderr(file))?;
        Ok(Self {
            name: name.to_owned(),
            child: Mutex::new(child),
            log: log.to_owned(),
            quiet: true,
            _folder: None,
        })
    }

    /// Prints the log on drop only during a panic.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// Everything it has written so far.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    /// The end of the log under a heading, for an error message.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        format!("---- log of {} ----\n{tail}", self.name)
    }

    /// Waits until the log contains `text`. Fails at once if the process ends without it.
    pub async fn wait_for_log(&self, text: &str) -> Result<()> {
        let what = format!("{} logs {text:?}", self.name);
        self.wait_until(&what, || async { Ok(self.log().contains(text)) })
            .await
    }

    /// Like [`eventually`], but fails at once if the process ends first.
    pub async fn wait_until<F>(&self, what: &str, mut condition: impl FnMut() -> F) -> Result<()>
    where
        F: Future<Output = Result<bool>>,
    {
        let waited = tokio::select! {
            waited = eventually(what, &mut condition) => waited,
            Ok(status) = self.wait() => match condition().await {
                Ok(true) => Ok(()),
                _ => Err(anyhow::anyhow!("it ended ({status}) while waiting until: {what}")),
            },
        };
        waited.map_err(|error| anyhow::anyhow!("{error:#}\n{}", self.log_tail()))
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().ok().flatten()
    }

    /// Waits for it to end.
    pub async fn wait(&self) -> Result<ExitStatus> {
        let what = format!("{} ends", self.name);
        eventually(&what, || async { Ok(self.exit_status().is_some()) }).await?;
        self.exit_status().context(what)
    }

    /// Sends a signal, and waits until a SIGSTOP has taken effect. Fails if the process has already ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        // While the lock is held nobody reaps the child, so its id cannot pass to a stranger.
        let mut child = self.child.lock().unwrap();
        if let Some(status) = child.try_wait()? {
            anyhow::bail!("{} had ended ({status})\n{}", self.name, self.log_tail());
        }
        send(child.id(), signal)?;
        // The other threads run on until the one that got the signal has its turn on a processor.
        let sent = Instant::now();
        while signal == Signal::SIGSTOP && procfs::has_a_running_thread(child.id()) {
            ensure!(sent.elapsed() < TIMEOUT, "{} does not stop", self.name);
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Sends SIGKILL and waits for the end.
    pub async fn kill(&self) -> Result<()> {
        self.signal(Signal::SIGKILL)?;
        self.wait().await.map(drop)
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait().await
    }

    /// Sends SIGSTOP, and waits until all its threads have stopped.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    /// The most memory it has had resident, in bytes. Ask while it runs. Linux only.
    pub fn peak_rss(&self) -> Result<u64> {
        procfs::memory(self.pid(), "VmHWM:")
    }

    /// How much of its resident memory is its program and libraries, in bytes. Linux only.
    pub fn code_rss(&self) -> Result<u64> {
        procfs::memory(self.pid(), "RssFile:")
    }

    /// How many of its threads have this name. Linux only.
    pub fn threads_named(&self, name: &str) -> Result<usize> {
        procfs::threads_named(self.pid(), name)
    }

    /// The user and system time of all its threads. Ask while it runs. Linux only.
    pub fn cpu_time(&self) -> Result<Duration> {
        procfs::cpu_time(self.pid())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill().and_then(|()| child.wait());
        }
        if !self.quiet || std::thread::panicking() {
            eprintln!("{}", self.log_tail());
        }
    }
}

pub(crate) fn send(pid: u32, signal: Signal) -> Result<()> {
    Ok(kill(Pid::from_raw(pid.try_into()?), signal)?)
}

pub(crate) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Runs `command` to its end and returns its standard output. Fails, with all that it printed,
/// unless it succeeds. To give it input, set its `stdin` to a file.
pub async fn run(mut command: impl BorrowMut<Command>) -> Result<String> {
    let command = command.borrow_mut();
    let child = janitor::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let program = command.get_program().to_owned();
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await??;
    let stdout = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success(),
        "{} failed ({})\n{stdout}{}",
        program.display(),
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(stdout.into_owned())
}
