//! The judgement of what is wrong, as badges, notices and links, and the control for a pause.

use maud::{Markup, html};

use super::parts::{badge, button, long_value, notice, prose};
use crate::{
    console::{app::Visit, link::Link},
    status::{
        Concern, Status,
        concerns::{Subject, Tone},
        pause_note,
    },
    words::{sentence, shortened},
};

pub(super) fn link(concern: &Concern) -> Link {
    match &concern.subject {
        Subject::Relay | Subject::Outbox => Link::to("outbox"),
        Subject::Timers => Link::to("timers").with("overdue", true),
        Subject::Consumer(name) => Link::consumer(name),
        Subject::SetAside(name) => Link::failures(Some(name)),
    }
}

pub(super) fn detail(concern: &Concern) -> Markup {
    html! { @if let Some(text) = &concern.detail { (prose(&sentence(&shortened(text, 1000)))) } }
}

pub(super) fn notices<'a>(concerns: impl IntoIterator<Item = &'a Concern>) -> Markup {
    html! { @for concern in concerns { (notice(concern.tone, html! { (prose(&concern.sentence)) " " (detail(concern)) })) } }
}

pub(super) fn badges(status: &Status, subject: Subject) -> Markup {
    let concerns = status.problems.iter().filter(|one| one.subject == subject);
    html! { @for concern in concerns { (badge(concern.tone, &concern.label)) } }
}

pub(super) fn relay_badges(status: &Status) -> Markup {
    match (badges(status, Subject::Relay), &status.relay.leader) {
        (badges, _) if !badges.0.is_empty() => badges,
        (_, Some(_)) => badge(Tone::Good, "publishing"),
        (_, None) => badge(Tone::Plain, "not running"),
    }
}

/// Pause, or Resume with who paused and why. Without a consumer it is the relay's.
pub(super) fn pause_control(visit: &Visit, status: &Status, consumer: Option<&str>) -> Markup {
    let relay = &status.relay;
    let (is_paused, by, reason) = match status
        .consumers
        .iter()
        .find(|one| Some(&*one.name) == consumer)
    {
        Some(one) => (one.paused, &one.paused_by, &one.pause_reason),
        None => (
            relay.paused_seconds.is_some(),
            &relay.paused_by,
            &relay.pause_reason,
        ),
    };
    let (action, label) = if is_paused {
        ("resume", "Resume")
    } else {
        ("pause", "Pause")
    };
    html! {
        @if let Some(note) = pause_note::describe(by, reason) { (long_value(Some(note), 160)) }
        (button(visit, Link::count(action).with_some("consumer", consumer), label))
    }
}
