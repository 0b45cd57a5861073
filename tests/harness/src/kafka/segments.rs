//! A broker's files.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Kafka;

impl Kafka {
    /// The file in which a broker that was started here keeps a partition's first records.
    pub fn first_segment(&self, broker: usize, topic: &str, partition: i32) -> Result<PathBuf> {
        let file = format!("data/{topic}-{partition}/{:020}.log", 0);
        Ok(self.broker(broker)?.folder.path().join(file))
    }

    /// Takes a partition's offsets from `offset` on out of a stopped broker's files, as a loss of
    /// power can. A batch goes whole, so this returns the first offset that is gone, or `None` if
    /// the log was no longer than that. Use [`stop_for_recovery`](Self::stop_for_recovery) first.
    pub fn cut_log(
        &self,
        broker: usize,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> Result<Option<i64>> {
        let has_ended = self.broker(broker)?.process()?.exit_status().is_some();
        ensure!(has_ended, "stop broker {broker} before you cut its log");
        let first = self.first_segment(broker, topic, partition)?;
        let mut segments = Vec::new();
        for entry in fs::read_dir(first.with_file_name(""))? {
            let path = entry?.path();
            segments.extend(path.extension().is_some_and(|e| e == "log").then_some(path));
        }
        segments.sort();
        let mut cut = None;
        for segment in segments {
            match cut {
                None => cut = cut_segment(&segment, offset)?,
                // The broker removes the indexes that are left over.
                Some(_) => fs::remove_file(segment)?,
            }
        }
        Ok(cut)
    }
}

fn cut_segment(path: &Path, offset: i64) -> Result<Option<i64>> {
    let file = File::options().read(true).write(true).open(path)?;
    let (mut position, mut header) = (0, [0; 27]);
    while file.read_exact_at(&mut header, position).is_ok() {
        let first = i64::from_be_bytes(header[..8].try_into()?);
        let length = u32::from_be_bytes(header[8..12].try_into()?);
        let last = first + i64::from(i32::from_be_bytes(header[23..].try_into()?));
        if last >= offset {
            file.set_len(position)?;
            return Ok(Some(first));
        }
        position += 12 + u64::from(length);
    }
    Ok(None)
}
