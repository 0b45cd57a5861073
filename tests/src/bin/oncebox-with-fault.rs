//! The `oncebox` command, made to kill or freeze itself at one step of the relay's protocol.
//!
//! `FAULT=SIGKILL:claimed:3` strikes the third time that the step `claimed` is reached. The relay
//! has no hooks for this: the steps are its ordinary trace events.

use std::{
    fmt::Debug,
    process::ExitCode,
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::{Context as _, Result};
use nix::sys::signal::{Signal, raise};
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    filter::{LevelFilter, Targets},
    layer::Context,
    prelude::*,
};

struct Fault {
    signal: Signal,
    step: String,
    occurrence: u32,
    seen: AtomicU32,
}

impl<S: Subscriber> Layer<S> for Fault {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, step: &dyn Debug| {
            if format!("{step:?}") == format!("{:?}", self.step)
                && self.seen.fetch_add(1, Ordering::SeqCst) + 1 == self.occurrence
            {
                eprintln!("fault strikes");
                raise(self.signal).expect("a process can signal itself");
                eprintln!("fault is over");
            }
        });
    }
}

fn parse(fault: &str) -> Result<Fault> {
    let [signal, step, occurrence] = fault
        .split(':')
        .collect::<Vec<_>>()
        .try_into()
        .ok()
        .context("FAULT=SIGNAL:STEP:N[,...]")?;
    Ok(Fault {
        signal: signal.parse()?,
        step: step.to_owned(),
        occurrence: occurrence.parse()?,
        seen: AtomicU32::new(0),
    })
}

fn main() -> Result<ExitCode> {
    let faults = std::env::var("FAULT")?;
    let faults = faults.split(',').map(parse).collect::<Result<Vec<_>>>()?;
    let logs = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(false);
    tracing_subscriber::registry()
        .with(faults.with_filter(Targets::new().with_target("oncebox_relay::step", Level::TRACE)))
        .with(logs.with_filter(LevelFilter::INFO))
        .init();
    Ok(oncebox_relay::cli::main())
}

/// Keeps a faked clock from librdkafka, which gives this reading to the kernel as a deadline.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "replaces a function of the C library")]
#[unsafe(no_mangle)]
unsafe extern "C" fn gettimeofday(
    time: *mut nix::libc::timeval,
    zone: *mut nix::libc::c_void,
) -> i32 {
    // SAFETY: The system call asks the same of these pointers as the function does.
    unsafe { nix::libc::syscall(nix::libc::SYS_gettimeofday, time, zone) as i32 }
}
