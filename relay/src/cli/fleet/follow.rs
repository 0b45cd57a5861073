//! Reads the file again when it changes.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{Error, cli::outboxes::OutboxesFile};

/// A change counts once two looks in a row agree, so that a half-written file is not taken.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// The files of secrets that it names are read again this often.
const SECRETS_INTERVAL: Duration = Duration::from_secs(10);

pub(super) const NO_OUTBOX: &str =
    "the fleet's file lists no outbox: add an [[outbox]], or stop the fleet if it is to relay none";

/// Calls `take` with the file now, and then from a thread for as long as the process runs. After a bad
/// edit, it goes on with the last good file. The flag is set while the file lists no outbox, or
/// the last good one did not.
pub(super) fn follow(
    path: &Path,
    first: OutboxesFile,
    mut take: impl FnMut(&OutboxesFile) -> Result<(), Error> + Send + 'static,
) -> anyhow::Result<Arc<AtomicBool>> {
    take(&first)?;
    let is_empty = Arc::new(AtomicBool::new(first.outboxes.is_empty()));
    let lists_none = is_empty.clone();
    let (path, mut good) = (path.to_owned(), first);
    let (mut seen, mut tried, mut taken_at) = (None, None, Instant::now());
    let mut rejection = None;
    let mut look = move || {
        let bytes = Some(OutboxesFile::read(&path).map_err(|error| error.to_string()));
        let is_steady = std::mem::replace(&mut seen, bytes) == seen;
        // A rejected list is tried again, since the fault may have been in a file that it names.
        let is_due = taken_at.elapsed() > SECRETS_INTERVAL;
        if is_steady && (seen != tried || is_due && rejection.is_some()) {
            tried = seen.clone();
            let bytes = tried
                .clone()
                .unwrap_or(Ok(Vec::new()))
                .map_err(Error::settings);
            let is_blank = bytes
                .as_ref()
                .is_ok_and(|bytes| bytes.trim_ascii().is_empty());
            let mut new = bytes.and_then(|bytes| OutboxesFile::parse(&path, &bytes));
            // A template or a writer that failed leaves it so, and must not stop every outbox.
            let has_none = is_blank || new.as_ref().is_ok_and(|new| new.outboxes.is_empty());
            if has_none {
                new = Err(Error::settings(NO_OUTBOX));
            }
            let new = new.and_then(|new| match new.fleet == good.fleet {
                true => take(&new).map(|()| new),
                false => Err(Error::settings(format!(
                    "{}: another name for the fleet needs a restart",
                    path.display()
                ))),
            });
            lists_none.store(
                has_none || new.is_err() && good.outboxes.is_empty(),
                Relaxed,
            );
            let before =
                std::mem::replace(&mut rejection, new.as_ref().err().map(Error::to_string));
            match new {
                Ok(new) => {
                    tracing::info!(outboxes = new.outboxes.len(), "read the list of outboxes");
                    good = new;
                }
                Err(error) if before != rejection => {
                    tracing::error!(%error, "keeping the old list of outboxes")
                }
                Err(_) => {}
            }
        }
        if is_due {
            taken_at = Instant::now();
            if let Err(error) = take(&good) {
                tracing::error!(%error, "keeping the outboxes' old secrets");
            }
        }
        metrics::gauge!("oncebox_fleet_list_rejected").set(u8::from(rejection.is_some()));
    };
    thread::Builder::new()
        .name("oncebox-list".into())
        .spawn(move || {
            loop {
                thread::sleep(LOOK_INTERVAL);
                look();
            }
        })?;
    Ok(is_empty)
}
