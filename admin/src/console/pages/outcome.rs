//! What an action is aimed at and what came of it, for its own page, a rerun's and the history.

use maud::{Markup, html};

use super::parts::{badge, long_value, notice, prose, table};
use crate::{
    actions::{
        counted::{Counted, SHOWN, Target},
        state::OutcomeState,
    },
    console::concerns::Tone,
    words::{number, sentence},
};

fn tone(state: OutcomeState) -> Tone {
    match state {
        OutcomeState::Done => Tone::Good,
        OutcomeState::Failed => Tone::Bad,
        _ => Tone::Warning,
    }
}

pub(super) fn outcome_badge(state: OutcomeState) -> Markup {
    badge(tone(state), state.as_str())
}

pub(super) fn outcome_notice(state: OutcomeState, message: &str) -> Markup {
    let name = sentence(&state.as_str().replace('_', " "));
    notice(
        tone(state),
        html! { strong { (name) } " " (prose(message)) },
    )
}

pub(super) fn targets(counted: &Counted) -> Markup {
    let row = |target: &Target| {
        html! { tr {
            td data-label="Id" { (long_value(Some(&target.id), 300)) }
            td data-label="Topic" { (long_value(Some(&target.topic), 300)) }
            td data-label="Key" { (long_value(target.key.as_ref(), 300)) }
            td.text data-label="Details" { (target.detail) }
        } }
    };
    html! {
        @if !counted.first.is_empty() { (table(["Id", "Topic", "Key", "Details"], counted.first.iter().map(row))) }
        @if counted.first.len() == SHOWN as usize && counted.count > SHOWN.into() {
            p.muted { "These are the first " (SHOWN) " of " (number(counted.count)) "." }
        }
    }
}
