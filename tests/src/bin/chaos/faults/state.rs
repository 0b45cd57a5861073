//! What all faults share, and the record of what they have done.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::sync::RwLock;

use super::catalog::Fault;
use super::mover::Mover;
use crate::family::Family;
use crate::system::System;
use crate::workload::Workload;

/// What one fault cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recovery {
    pub(crate) family: Family,
    /// From its beginning to its repair.
    pub(crate) lasted: Duration,
    /// From a transfer's request to its credit, during the fault or after it.
    pub(crate) slowest_transfer: Duration,
    /// From the repair until nothing was late. `None` if that time never came.
    pub(crate) took: Option<Duration>,
}

pub(crate) struct Faults<'a> {
    pub(super) system: &'a System,
    pub(super) workload: &'a Workload<'a>,
    /// Empty for all kinds.
    pub(super) chosen: &'a [Family],
    pub(super) mover: Mover,
    /// A fault that counts backends holds this alone, and those that would spoil the count share it.
    pub(super) census: RwLock<()>,
    /// Held by a fault that takes a broker or a replica away, or that needs them all.
    pub(super) brokers: tokio::sync::Mutex<()>,
    pub(super) journal: File,
    pub(super) counts: Mutex<BTreeMap<Family, usize>>,
    pub(super) recoveries: Mutex<Vec<Recovery>>,
}

impl Faults<'_> {
    /// How many of each kind have struck.
    pub(crate) fn counts(&self) -> BTreeMap<Family, usize> {
        self.counts.lock().unwrap().clone()
    }

    /// Empty in a storm.
    pub(crate) fn recoveries(&self) -> Vec<Recovery> {
        self.recoveries.lock().unwrap().clone()
    }

    pub(super) fn note(&self, fault: Fault, what: &str) -> Result<()> {
        self.write(&format!("{fault:?} {what}"))
    }

    pub(super) fn write(&self, line: &str) -> Result<()> {
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        Ok(writeln!(&self.journal, "{now} {line}")?)
    }
}
