//! An action with the fields that it was given.

use axum::http::StatusCode;

use crate::{
    actions::action::Action,
    console::{
        fields::Fields,
        problem::{Problem, Result},
    },
    filter::check_names,
};

/// Each action, with its name in a form, its path under `/api`, and what the API's document says of it.
#[rustfmt::skip]
pub(crate) const OFFERED: [(Action, &str, &str, &str); 11] = [
    (Action::Pause, "pause", "pause", "Stops publishing, or a consumer's handlers, also across restarts."),
    (Action::Resume, "resume", "resume", "Goes on after a pause."),
    (Action::Retry, "retry", "failed/retry", "Has failures tried again: by ids, by conditions, or all."),
    (Action::Discard, "discard", "failed/discard", "Gives failures up, and keeps copies. It needs a reason."),
    (Action::REPROCESS, "reprocess", "reprocess", "Asks a consumer to handle messages once more: by a key, an id or a time, or all."),
    (Action::CancelRerun, "cancel-rerun", "reprocess/cancel", "Stops a rerun, and takes back the messages that have not run."),
    (Action::CancelTimers, "cancel-timers", "timers/cancel", "Deletes timers, so that they are never published."),
    (Action::FireTimers, "fire-timers", "timers/fire", "Has timers published now."),
    (Action::AcknowledgeGaps, "acknowledge-gap", "gaps/ack", "Takes gaps out of the status. It needs a reason."),
    (Action::RetryGaps, "retry-gap", "gaps/retry", "Has partitions read again that are stopped at a corrupt record."),
    (Action::SkipGaps, "skip-gap", "gaps/skip", "Gives up the corrupt batches at which partitions are stopped. It needs a reason."),
];

#[derive(Clone, PartialEq)]
pub(crate) struct Order {
    pub(crate) action: Action,
    pub(in crate::console) fields: Fields,
}

/// The names of the fields that the API takes for an action.
pub(crate) fn taken_by(action: Action) -> String {
    let options = match action {
        Action::Reprocess { .. } => " new_ids new_event_ids repeat_effects",
        _ => "",
    };
    let names = format!("{}{options} dry_run reason", action.conditions());
    (names.replace("key ", "key key_hex ")).replace("id since", "id id_hex since")
}

impl Order {
    /// An unknown field is refused, since a mistyped condition would otherwise widen the selection.
    pub(in crate::console) fn new(mut action: Action, fields: Fields) -> Result<Self> {
        let names = fields.0.iter().map(|(name, _)| name);
        check_names(names.filter(|name| *name != "seen"), &taken_by(action)).map_err(|error| {
            Problem::invalid(error).with_status(StatusCode::UNPROCESSABLE_ENTITY)
        })?;
        if let Action::Reprocess { .. } = action {
            action = Action::Reprocess {
                new_ids: fields.flag("new_ids")?,
                new_event_ids: fields.flag("new_event_ids")?,
                repeat_effects: fields.flag("repeat_effects")?,
            };
        }
        Ok(Self { action, fields })
    }

    /// The field `do` names the action.
    pub(in crate::console) fn from_form(mut fields: Fields) -> Result<Self> {
        let name = fields.set("do", None).unwrap_or_default();
        let offered = OFFERED.iter().find(|offered| offered.1 == name);
        let unknown = || Problem::invalid(format!("there is no action {name:?}"));
        Self::new(offered.ok_or_else(unknown)?.0, fields)
    }

    /// Whether it can have millions of rows to count and to change.
    pub(super) fn is_bulk(&self) -> bool {
        use Action::*;
        matches!(self.action, Retry | Discard | CancelTimers | FireTimers)
    }
}
