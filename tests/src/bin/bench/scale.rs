//! How large and how long each run is.

use std::time::Duration;

use oncebox_harness::Jvm;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scale {
    Full,
    /// A tenth of the size: good for comparing two builds, too short to warm a JVM fully.
    Quick,
    /// Only shows that every scenario runs and verifies.
    Smoke,
}

impl Scale {
    /// The number of events or messages, given the number at full scale.
    pub(crate) fn count(self, full: u64) -> u64 {
        match self {
            Self::Full => full,
            Self::Quick => full / 10,
            Self::Smoke => (full / 1000).max(100),
        }
    }

    /// How long something lasts, given the seconds at full scale.
    pub(crate) fn time(self, full_seconds: u64) -> Duration {
        let full = Duration::from_secs(full_seconds);
        match self {
            Self::Full => full,
            Self::Quick => (full / 10).max(Duration::from_secs(5)),
            Self::Smoke => Duration::from_secs(1),
        }
    }

    pub(crate) fn rounds(self) -> usize {
        if self == Self::Smoke { 1 } else { 3 }
    }

    pub(crate) fn jvm(self) -> Jvm {
        match self {
            Self::Smoke => Jvm::Frugal,
            _ => Jvm::FullSpeed,
        }
    }
}
