//! One thing that is wrong, as the command, the pages and JSON are given it.

use serde::Serialize;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
pub(crate) enum Tone {
    #[strum(serialize = "ok")]
    Good,
    #[strum(serialize = "notice")]
    Plain,
    #[strum(serialize = "warning")]
    Warning,
    #[strum(serialize = "failing")]
    Bad,
}

/// What a concern is about, and so which page shows more.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Subject {
    Relay,
    Outbox,
    Timers,
    Consumer(String),
    SetAside(String),
}

/// One thing that is wrong.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Concern {
    /// `failing`, `warning` or `notice`.
    #[serde(rename = "severity")]
    #[cfg_attr(feature = "console", schema(value_type = String))]
    pub(crate) tone: Tone,
    /// What is wrong, and after a colon what to do.
    pub sentence: String,
    /// The words of the relay, the consumer or the operator.
    pub detail: Option<String>,
    /// The command that mends it, or shows more.
    pub command: String,
    #[serde(skip)]
    pub(crate) subject: Subject,
    /// A few words for a badge.
    #[serde(skip)]
    pub(crate) label: String,
}

impl Concern {
    /// `failing`, `warning` or `notice`.
    pub fn severity(&self) -> &'static str {
        self.tone.into()
    }
}
