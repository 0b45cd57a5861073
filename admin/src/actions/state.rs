//! The five ways in which an action or a rerun can stand.

use serde::Serialize;

/// What came of an action or a rerun. Only the first is a success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::EnumString)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum OutcomeState {
    /// All that was asked for is done.
    Done,
    /// Some of it is done, and the rest was left alone.
    PartlyDone,
    /// Nothing was changed.
    NothingDone,
    /// It is on record, and has not taken effect yet.
    Waiting,
    /// An error has ended it.
    Failed,
}

impl OutcomeState {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
