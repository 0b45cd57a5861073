//! What Linux tells about a process.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// The fields of `/proc/PID/stat` from the state on. The name before them may hold spaces.
fn stat(pid: u32) -> Option<Vec<String>> {
    let line = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, fields) = line.rsplit_once(") ")?;
    Some(fields.split(' ').map(str::to_owned).collect())
}

/// The direct children of a process. Empty where there is no `/proc`.
pub(crate) fn children(parent: u32) -> Vec<u32> {
    let parent = parent.to_string();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| stat(pid).is_some_and(|fields| fields[1] == parent))
        .collect()
}

/// Whether the process still holds its memory and sockets.
pub(crate) fn is_alive(pid: u32) -> bool {
    stat(pid).is_some_and(|fields| fields[0] != "Z")
}

fn threads(pid: u32) -> Result<impl Iterator<Item = fs::DirEntry>> {
    Ok(fs::read_dir(format!("/proc/{pid}/task"))?.flatten())
}

pub(crate) fn threads_named(pid: u32, name: &str) -> Result<usize> {
    let names =
        threads(pid)?.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    Ok(names.filter(|found| found.trim() == name).count())
}

/// Whether any of its threads has neither stopped nor ended.
pub(crate) fn has_a_running_thread(pid: u32) -> bool {
    threads(pid).is_ok_and(|threads| {
        threads
            .filter_map(|thread| stat(thread.file_name().to_str()?.parse().ok()?))
            .any(|fields| matches!(fields[0].as_str(), "R" | "S" | "D"))
    })
}

pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    /// Linux reports 100 ticks a second to programs, whatever its own timer does.
    const TICK: Duration = Duration::from_millis(10);
    let fields = stat(pid).context("the process has ended, or there is no /proc")?;
    let (user, system): (u32, u32) = (fields[11].parse()?, fields[12].parse()?);
    Ok(TICK * (user + system))
}

/// One of the sizes in `/proc/PID/status`, in bytes.
pub(crate) fn memory(pid: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let size = status.lines().find_map(|line| line.strip_prefix(field));
    let size = size.context("the process has ended, or there is no /proc")?;
    Ok(size.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
}
