//! What is around every page.

use std::{sync::Arc, time::Duration};

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::parts::{ago, notice, prose};
use crate::{
    console::{
        app::Visit,
        concerns::Tone,
        link::Link,
        sampler::View,
        visitor::{InFleet, Visitor},
    },
    text::printable,
    words::{sentence, shortened},
};

/// How long a page waits for what is done in the background, before it shows what it has.
pub(super) const PAGE_WAIT: Duration = Duration::from_millis(700);

/// The section of a fleet's list, which has none of the others.
pub(super) const FLEET: &str = "fleet";
const SECTIONS: [(&str, &str); 8] = [
    ("overview", "Overview"),
    ("outbox", "Outbox"),
    ("consumers", "Consumers"),
    ("failures", "Failures"),
    ("trace", "Trace"),
    ("timers", "Timers"),
    ("checks", "Checks"),
    ("history", "History"),
];

#[derive(Default)]
pub(super) struct Screen {
    section: &'static str,
    title: String,
    is_live: bool,
    is_stale: bool,
    banners: Vec<Markup>,
    /// The way up to the console's root, from an address that is no page's.
    pub(super) root: String,
    pub(super) in_fleet: Option<InFleet>,
}

impl Screen {
    pub(super) fn new(section: &'static str, title: impl Into<String>) -> Self {
        Self {
            section,
            title: title.into(),
            ..Self::default()
        }
    }

    /// Has the script fetch the page again and again.
    pub(super) fn live(mut self, is_live: bool) -> Self {
        self.is_live = is_live;
        self
    }

    /// For a page that shows the sampler's figures. It is live, and says so if they are stale.
    pub(super) async fn sampled(mut self, visit: &Visit) -> (Self, Arc<View>) {
        let view = visit.app.sampler.look(PAGE_WAIT).await;
        (self.is_live, self.is_stale) = (true, view.is_stale());
        if let Some(sample) = view.sample.as_ref().filter(|_| self.is_stale) {
            let why = html! {
                strong { "Stale: these figures are from " (ago(sample.at)) ". " }
                (prose(&sentence(&view.why_stale().message))) " The console keeps trying."
            };
            self.banners.push(notice(Tone::Bad, why));
        }
        (self, view)
    }

    pub(super) fn show(mut self, visit: &Visit, body: Markup) -> Response {
        for job in visit
            .app
            .jobs
            .running()
            .iter()
            .filter(|_| self.section != "action")
        {
            let link = Link::to("action").with("id", job.id);
            let what = job.heading.get().map(|(what, _)| printable(what));
            let text = html! { "Under way: " a href=(link) { (what.unwrap_or_default()) } };
            self.banners.push(notice(Tone::Plain, text));
        }
        self.in_fleet = visit.in_fleet.clone();
        self.render(Some(&visit.visitor), body).into_response()
    }

    pub(super) fn render(self, visitor: Option<&Visitor>, body: Markup) -> Html<String> {
        let root = &self.root;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (printable(&self.title)) @if let Some(InFleet(name)) = &self.in_fleet { " · " (name) } " · oncebox" }
                    link rel="icon" href={ (root) "assets/icon.svg" };
                    link rel="stylesheet" href={ (root) "assets/console.css" };
                    script defer src={ (root) "assets/console.js" } {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header.top {
                        a.brand href={ (root) "overview" } { img src={ (root) "assets/icon.svg" } alt=""; "oncebox" }
                        nav aria-label="Sections" {
                            @if let Some(InFleet(name)) = &self.in_fleet {
                                a href={ (root) "../../" } title="All outboxes" { "‹ " strong { (shortened(name, 40)) } }
                            }
                            @for (page, name) in SECTIONS.into_iter().filter(|_| self.section != FLEET) {
                                a href={ (root) (page) } aria-current=[(page == self.section).then_some("page")] { (name) }
                            }
                        }
                        @if let Some(visitor) = visitor {
                            p.visitor {
                                span { (printable(&visitor.name)) }
                                @if !visitor.acts { span.tag title="Start the console with --allow-actions to act" { "read-only" } }
                            }
                        }
                    }
                    div #offline hidden {
                        (notice(Tone::Bad, html! {
                            strong { "Stale: this page cannot reach the console. " }
                            "It shows what it had at " time {} ", and keeps trying."
                        }))
                    }
                    main #main .stale[self.is_stale] data-live[self.is_live] tabindex="-1" {
                        div.banners role="status" { @for banner in &self.banners { (banner) } }
                        div.page { (body) }
                    }
                }
            }
        };
        Html(page.into_string())
    }
}
