//! What the checks found. These types are also the JSON of `check`.

use std::fmt::Display;

use serde::Serialize;

/// How one check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// All is well.
    Ok,
    /// It works, but carries a risk or could not be confirmed.
    Warn,
    /// It will not work, or would break a promise.
    Fail,
}

/// The result of one check.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Check {
    /// What was checked, such as `grants` or `topic`. Several checks may share a name.
    #[serde(rename = "check")]
    pub name: &'static str,
    /// How it came out.
    pub verdict: Verdict,
    /// What was found and, unless all is well, the fix.
    pub message: String,
}

/// The results of all checks.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
#[non_exhaustive]
pub struct CheckReport {
    /// In the order in which they ran. A failed one may leave out those that depend on it.
    pub checks: Vec<Check>,
}

impl CheckReport {
    /// The checks whose verdict is [`Verdict::Fail`].
    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        let failed = |check: &&Check| check.verdict == Verdict::Fail;
        self.checks.iter().filter(failed)
    }

    pub(super) fn add(&mut self, verdict: Verdict, name: &'static str, message: impl Display) {
        let message = message.to_string();
        self.checks.push(Check {
            name,
            verdict,
            message,
        });
    }

    /// The value, or a failed check.
    pub(super) fn require<T>(
        &mut self,
        name: &'static str,
        result: Result<T, impl Display>,
    ) -> Option<T> {
        result
            .map_err(|error| self.add(Verdict::Fail, name, error))
            .ok()
    }
}
