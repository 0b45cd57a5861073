//! Runs a command for the password that it prints.
//!
//! Neither the command nor its complaints are quoted, since either may hold a secret.

use std::{error::Error, io, pin::pin, process::Stdio};

use futures_util::future::select;
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

use crate::file;

/// Twice the longest password, so that there is room for a line ending.
const MAX_BYTES: u64 = 128 << 10;

/// The command is done when it exits. Its output may never end, since an agent that it has started
/// can keep that open.
pub(super) async fn run(command: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    #[cfg(unix)]
    shell.process_group(0);
    let spawned = shell.kill_on_drop(true).spawn();
    let Group(child) = &mut Group(spawned.map_err(|error| format!("cannot run `sh`: {error}"))?);
    let output = child.stdout.take().ok_or("the command has no output")?;
    let (mut output, mut printed) = (output.take(MAX_BYTES), Vec::new());
    let reading = async { while let Ok(1..) = output.read_buf(&mut printed).await {} };
    select(pin!(reading), pin!(child.wait())).await;
    if output.limit() == 0 {
        return Err("the password command must print the password alone, as one line".into());
    }
    let status = child.wait().await?;
    if !status.success() {
        return Err(
            format!("the password command failed ({status}): run it by hand to see why").into(),
        );
    }
    // The rest is in the pipe by now, though the runtime may not have heard of it. The pipe does not block.
    #[cfg(unix)]
    let rest = {
        use std::{fs::File, io::Read, os::fd::AsFd};
        let pipe = File::from(output.get_ref().as_fd().try_clone_to_owned()?);
        pipe.take(output.limit()).read_to_end(&mut printed)
    };
    #[cfg(not(unix))]
    let rest = output.read_to_end(&mut printed).await;
    match rest {
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error.into()),
        _ => file::secret(&printed)
            .map_err(|error| format!("cannot use the password command's output: {error}").into()),
    }
}

/// A shell that leads a group of processes. If it is given up on, all that it has started ends with it.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // There is an id only until the shell has been waited for, so it cannot be another's.
        #[cfg(unix)]
        if let Some(id) = self.0.id() {
            use nix::{sys::signal, unistd::Pid};
            let _ = signal::killpg(Pid::from_raw(id.cast_signed()), signal::SIGKILL);
        }
    }
}
