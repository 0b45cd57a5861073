//! A consumer and its instances. These structs are also the JSON of `status` and `consumers`.

use std::time::SystemTime;

use serde::Serialize;
use uuid::Uuid;

use crate::{
    status::concerns::{Concern, Tone},
    text::{as_optional_time, as_time},
};

/// How a consumer or one of its instances is doing, from the best to the worst.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::IntoStaticStr,
    strum::EnumString,
)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ConsumerState {
    /// It handles messages as they come.
    Flowing,
    /// An operator has paused it.
    Paused,
    /// It is starting, or its oldest unfinished message is over ten seconds old.
    Behind,
    /// A message has failed, and is being tried again.
    Retrying,
    /// It cannot get on until something is mended.
    Stalled,
    /// It has stopped, or does not report.
    Gone,
}

impl ConsumerState {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub(crate) fn tone(self) -> Tone {
        match self {
            Self::Flowing => Tone::Good,
            Self::Paused | Self::Behind | Self::Retrying => Tone::Warning,
            Self::Stalled | Self::Gone => Tone::Bad,
        }
    }

    /// A state that only a later release knows is one to look into.
    pub(super) fn from_stored(name: &str) -> Self {
        name.parse().unwrap_or(Self::Stalled)
    }
}

/// How one consumer is doing.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// The consumer's name.
    pub name: String,
    /// Messages that need an operator.
    pub set_aside: i64,
    /// Later messages with their keys, and queued reruns.
    pub waiting: i64,
    /// That of its worst running instance.
    pub state: ConsumerState,
    /// Whether an operator has paused it. That lasts while it is gone.
    pub paused: bool,
    /// Who paused it, if the history tells this role.
    pub paused_by: Option<String>,
    /// That operator's reason.
    pub pause_reason: Option<String>,
    /// Since when it is in its state, if that is known.
    #[serde(serialize_with = "as_optional_time")]
    #[cfg_attr(feature = "console", schema(value_type = Option<String>, format = DateTime))]
    pub since: Option<SystemTime>,
    /// Why it is in that state, and what else waits for an operator.
    pub reason: Option<String>,
    /// What is wrong with it, with the worst first.
    pub problems: Vec<Concern>,
    /// The offsets that it has yet to finish, if that is known of all its partitions.
    pub lag: Option<i64>,
    /// The age of the oldest message among those. It is unknown whenever the lag is.
    pub oldest_seconds: Option<f64>,
    /// Gaps that wait for an operator.
    pub gaps: i64,
    /// How many copies it has skipped for their id, although their key was not the first copy's.
    pub other_keys: i64,
    /// The reruns that have records to search or messages to run.
    pub reruns: Vec<Uuid>,
    /// The running ones, and then those that ended in the last hour, or else the last to end.
    pub instances: Vec<Instance>,
}

/// What one process last reported.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Instance {
    /// Its host and process.
    pub host: String,
    /// The version of oncebox that it runs.
    pub release: String,
    /// The topics that it reads.
    pub topics: Vec<String>,
    /// As `dedup --id` spells it, or `default`, or `custom` for a closure.
    pub id_source: String,
    /// Its partitions, each as `topic:number`.
    pub partitions: Vec<String>,
    /// The offsets from each one's oldest unfinished record to its end. It is unknown if the instance
    /// is gone, or cannot see where they end.
    pub lag: Option<i64>,
    /// The age of the oldest unfinished message.
    pub oldest_seconds: Option<f64>,
    /// How it is doing.
    pub state: ConsumerState,
    /// Since when.
    #[serde(serialize_with = "as_time")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub since: SystemTime,
    /// What it is waiting for.
    pub reason: Option<String>,
    /// When it first reported.
    #[serde(serialize_with = "as_time")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub started_at: SystemTime,
    /// When it last did.
    #[serde(serialize_with = "as_time")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub reported_at: SystemTime,
}
