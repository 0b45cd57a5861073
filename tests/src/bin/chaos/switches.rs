//! How faults and the operator change what the handlers of feeds do.
//!
//! A switch is a file, so it reaches every service whatever else is broken.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

pub(crate) const VARIABLE: &str = "ONCEBOX_CHAOS_SWITCHES";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Switch<'a> {
    /// This topic's readings take a while each, so the consumer is behind but keeps reading.
    Slow(&'a str),
    /// This topic's readings meet an outage, so the consumer stops reading it.
    Down(&'a str),
    /// The flawed reading of this number can be handled.
    Mended(i64),
}

#[derive(Clone, Debug)]
pub(crate) struct Switches(pub(crate) PathBuf);

impl Switches {
    pub(crate) fn is_on(&self, switch: Switch<'_>) -> bool {
        self.file(switch).exists()
    }

    pub(crate) fn turn_on(&self, switch: Switch<'_>) -> Result<()> {
        fs::create_dir_all(&self.0)?;
        Ok(fs::write(self.file(switch), "")?)
    }

    /// Has a switch on, if one is given, for as long as `work` takes.
    pub(crate) async fn during<T>(
        &self,
        switch: Option<Switch<'_>>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        switch.map(|switch| self.turn_on(switch)).transpose()?;
        let outcome = work.await?;
        (switch.map(|switch| fs::remove_file(self.file(switch)))).transpose()?;
        Ok(outcome)
    }

    fn file(&self, switch: Switch<'_>) -> PathBuf {
        self.0.join(match switch {
            Switch::Slow(topic) => format!("slow-{topic}"),
            Switch::Down(topic) => format!("down-{topic}"),
            Switch::Mended(number) => format!("mended-{number}"),
        })
    }
}
