//! Nothing outlives the program that started it.

#![cfg(target_os = "linux")]

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{Uid, User};
use oncebox_harness::{Process, eventually, scratch_folder};

fn is_alive(pid: &str) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

async fn kill_a_program_with_frozen_servers(user: Option<User>) -> Result<()> {
    // The build folder may be closed to another user, so the program runs from a copy.
    let folder = scratch_folder("abandoned")?;
    let (program, temporary) = (folder.path().join("program"), folder.path().join("tmp"));
    let original = env!("CARGO_BIN_EXE_abandon-servers");
    oncebox_harness::run(Command::new("cp").arg(original).arg(&program)).await?;
    fs::create_dir(&temporary)?;
    fs::set_permissions(&temporary, Permissions::from_mode(0o777))?;
    let mut command = Command::new(program);
    command.env("TMPDIR", &temporary).current_dir(&temporary);
    if let Some(user) = user {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }

    let owner = Process::spawn("owner", command)?;
    owner.wait_for_log(" ready").await?;
    let log = owner.log();
    let words: Vec<_> = log.split_whitespace().collect();
    let [port, pids @ .., "ready"] = &words[..] else {
        panic!("unexpected output: {log}");
    };
    let listens = || TcpStream::connect(format!("127.0.0.1:{port}")).is_ok();
    assert!(pids.len() >= 4 && pids.iter().all(|pid| is_alive(pid)));
    assert!(listens());
    assert_eq!(fs::read_dir(&temporary)?.count(), 1);

    owner.kill().await?;

    eventually("its processes and folders are gone", || async {
        Ok(!pids.iter().any(|pid| is_alive(pid)) && fs::read_dir(&temporary)?.count() == 0)
    })
    .await?;
    assert!(!listens());
    Ok(())
}

#[tokio::test]
async fn sigkill_leaves_no_process_or_folder() -> Result<()> {
    kill_a_program_with_frozen_servers(None).await
}

#[tokio::test]
async fn a_normal_user_can_start_servers_and_leaves_nothing() -> Result<()> {
    let user = match Uid::effective().is_root() {
        true => Some(User::from_name("nobody")?.context("no user named nobody")?),
        false => None,
    };
    kill_a_program_with_frozen_servers(user).await
}

#[tokio::test]
async fn a_dropped_process_is_killed_even_when_frozen() -> Result<()> {
    let process = Process::spawn("sleep", Command::new("sleep").arg("1000"))?;
    let pid = process.pid().to_string();
    process.freeze()?;
    assert!(is_alive(&pid) && process.peak_rss()? > 0);
    drop(process);
    assert!(!is_alive(&pid));
    Ok(())
}

#[tokio::test]
async fn a_wait_for_a_log_line_fails_when_the_process_ends() -> Result<()> {
    let process = Process::spawn("echo", Command::new("echo").arg("last words"))?;
    let error = process.wait_for_log("never").await.unwrap_err().to_string();
    assert!(error.contains("it ended") && error.contains("last words"));
    Ok(())
}
