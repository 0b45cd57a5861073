//! An action that has been counted, and its outcome.

use std::pin::Pin;

use serde::Serialize;
use serde_json::Value;
use tokio::sync::watch;

use crate::{admin::Admin, console::link::Link, error::Result, progress::Progress};

type Work = Box<dyn FnOnce(Run) -> Pin<Box<dyn Future<Output = Result<Outcome>> + Send>> + Send>;

pub(crate) struct Plan {
    pub(crate) count: Count,
    pub(super) work: Work,
}

/// What an action would do.
#[derive(Clone)]
pub(crate) struct Count {
    /// The label of the button that confirms it, such as `Retry 3 messages`.
    pub(crate) what: String,
    /// What the operator should know first.
    pub(crate) notes: Vec<String>,
    pub(crate) is_empty: bool,
    /// As the command's `--dry-run` prints it.
    pub(crate) json: Value,
}

/// What the work is given once it is confirmed.
pub(super) struct Run {
    /// It acts as whoever confirmed.
    pub(super) admin: Admin,
    /// Empty if none was given.
    pub(super) reason: String,
    pub(super) meter: Meter,
}

#[derive(Clone)]
pub(crate) struct Outcome {
    pub(crate) sentence: String,
    /// As the command prints it.
    pub(crate) json: Value,
    /// Where to watch what the action has set off.
    pub(crate) next: Option<Link>,
}

/// How far a count or an action has come.
#[derive(Clone, Default)]
pub(crate) struct Meter(watch::Sender<Option<Progress>>);

impl Plan {
    pub(super) fn new<F>(what: String, work: impl FnOnce(Run) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Outcome>> + Send + 'static,
    {
        let count = Count {
            what,
            notes: Vec::new(),
            is_empty: false,
            json: Value::Null,
        };
        let work: Work = Box::new(|run| Box::pin(work(run)));
        Self { count, work }
    }

    pub(super) fn note(mut self, note: impl Into<String>) -> Self {
        self.count.notes.push(note.into());
        self
    }

    pub(super) fn counted(mut self, total: u64, json: impl Serialize) -> Self {
        (self.count.is_empty, self.count.json) = (total == 0, serde_json::json!(json));
        self
    }
}

impl Outcome {
    pub(super) fn new(sentence: impl Into<String>, json: impl Serialize) -> Self {
        Self {
            sentence: sentence.into(),
            json: serde_json::json!(json),
            next: None,
        }
    }
}

impl Meter {
    pub(super) fn callback(&self) -> impl FnMut(Progress) + Send + use<> {
        let meter = self.0.clone();
        move |progress| _ = meter.send_replace(Some(progress))
    }

    pub(super) fn reset(&self) {
        self.0.send_replace(None);
    }

    pub(crate) fn read(&self) -> Option<Progress> {
        *self.0.borrow()
    }
}
