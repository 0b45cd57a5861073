//! The failures of the outbox or of one consumer: their causes, a search, and the list.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    failure_row::{Row, rows},
    layout::{PAGE_WAIT, Screen},
    parts::{ago, button, bytes_field, checkbox, empty, field, head, value},
};
use crate::{
    console::{
        app::Visit, link::Link, params::Query, problem::Result, queries::FailuresQuery,
        sampler::Sample,
    },
    failed::causes::FailureCause,
    listing::Page,
    words::{count, number, shortened},
};

const ROWS: u32 = 50;
const CAUSES: u32 = 10;
/// Finding a cause takes a pattern match for each error, and this many are done well within a second.
const MOST_COUNTED: u32 = 25_000;

#[derive(Deserialize)]
pub(super) struct Source {
    #[serde(default)]
    outbox: bool,
}

pub(super) async fn show(
    visit: Visit,
    Query(query): Query<FailuresQuery>,
    Query(source): Query<Source>,
) -> Result<Response> {
    let (admin, sampler) = (&visit.app.admin, &visit.app.sampler);
    if query.consumer.is_none() && !source.outbox && !query.has_conditions() && !query.discarded {
        let view = sampler.look(PAGE_WAIT).await;
        let most = sources(view.last()?)
            .into_iter()
            .rev()
            .max_by_key(|(_, failures)| *failures);
        return Ok(
            Redirect::to(&Link::failures(most.and_then(|(name, _)| name)).to_string())
                .into_response(),
        );
    }
    visit.check_consumer(&query.consumer).await?;
    let filter = query.filter(ROWS)?;
    let by_cause = filter
        .clone()
        .page(1)
        .limit(CAUSES)
        .most_counted(MOST_COUNTED);
    let read = async {
        Ok(match &query.consumer {
            Some(name) => {
                let failed = admin.failed_messages(name);
                let (list, causes) =
                    tokio::try_join!(failed.list(filter), failed.by_cause(by_cause))?;
                (rows(list), causes)
            }
            None => {
                let failed = admin.failed_events();
                let (list, causes) =
                    tokio::try_join!(failed.list(filter), failed.by_cause(by_cause))?;
                (rows(list), causes)
            }
        })
    };
    let (read, view): (Result<_>, _) = tokio::join!(read, sampler.look(PAGE_WAIT));
    let (list, causes) = read?;
    let (consumer, key) = (query.consumer.as_deref(), query.key()?);
    let page = Failures {
        visit: &visit,
        query: &query,
        key: key.as_deref(),
    };
    let body = html! {
        div.title { h1 { "Failures" } }
        nav.tabs aria-label="Whose failures" {
            @for (name, failures) in view.sample.as_deref().map(sources).unwrap_or_default() {
                a href=(Link::failures(name)) aria-current=[(name == consumer).then_some("page")] {
                    (name.map_or("Outbox".to_owned(), |name| shortened(name, 40))) @if !view.is_stale() { " " span.tag { (number(failures)) } }
                }
            }
        }
        (page.search())
        @if list.items.is_empty() { (page.nothing()) } @else { (page.causes(&causes)) (page.list(&list)) }
    };
    Ok(Screen::new("failures", "Failures").show(&visit, body))
}

/// The outbox and each consumer, with how many failures it has.
fn sources(sample: &Sample) -> Vec<(Option<&str>, i64)> {
    let status = &sample.status;
    let consumers = status
        .consumers
        .iter()
        .map(|one| (Some(&*one.name), one.set_aside));
    [(None, status.held_keys + sample.held_topics() as i64)]
        .into_iter()
        .chain(consumers)
        .collect()
}

struct Failures<'a> {
    visit: &'a Visit,
    query: &'a FailuresQuery,
    key: Option<&'a [u8]>,
}

impl Failures<'_> {
    /// `link` with the search's conditions.
    fn narrowed(&self, link: Link) -> Link {
        let query = self.query;
        link.with_some("consumer", query.consumer.as_ref())
            .with_some("topic", query.topic.as_ref())
            .with_some("error", query.error.as_ref())
            .with_some("since", query.since.as_ref())
            .with_some("until", query.until.as_ref())
            .with_bytes("key", self.key)
    }

    fn here(&self) -> Link {
        let link = self.narrowed(Link::failures(self.query.consumer.as_deref()));
        link.with_flag("discarded", self.query.discarded)
            .with_some("limit", self.query.limit)
    }

    fn acts(&self) -> bool {
        self.visit.visitor.acts && !self.query.discarded
    }

    fn search(&self) -> Markup {
        let query = self.query;
        html! {
            form.card.search action="failures" role="search" {
                @match &query.consumer {
                    Some(name) => { input type="hidden" name="consumer" value=(name); },
                    None => { input type="hidden" name="outbox" value="true"; },
                }
                div.grow { (field("error", "Error contains", &query.error, "")) }
                (field("topic", "Topic", &query.topic, ""))
                (bytes_field("key", "Key", self.key))
                (field("since", "Since", &query.since, "2h, or a time"))
                (field("until", "Until", &query.until, "10m, or a time"))
                (checkbox("discarded", "Discarded", query.discarded))
                button.primary { "Search" }
            }
        }
    }

    fn nothing(&self) -> Markup {
        let all = Link::failures(self.query.consumer.as_deref());
        match (
            self.query.has_conditions() || self.query.page > Some(1),
            self.query.discarded,
        ) {
            (true, _) => empty(
                "Nothing matches.",
                html! { "Widen the search, or " a href=(all) { "show all" } "." },
            ),
            (false, true) => empty(
                "Nothing has been discarded.",
                html! { a href=(all) { "Show what waits for you" } "." },
            ),
            (false, false) => empty(
                "Nothing has failed here.",
                html! { "If a message seems to be missing, " a href="trace" { "trace it" } "." },
            ),
        }
    }

    fn causes(&self, causes: &Page<FailureCause>) -> Markup {
        let matching = causes.items.first().map_or(0, |cause| cause.out_of);
        let is_capped = matching >= MOST_COUNTED.into();
        let all = |name| {
            self.narrowed(Link::count(name))
                .with_flag("all", !self.query.has_conditions())
        };
        html! {
            section {
                div.title {
                    h2 { @if is_capped { "At least " } (count(matching, "failure")) ", by cause" }
                    @if self.acts() { div.buttons {
                        (button(self.visit, all("retry"), "Retry all that match"))
                        (button(self.visit, all("discard"), "Discard all that match"))
                    } }
                }
                table.card #causes {
                    (head(["#Count", "Cause", "Topics", "First", "Last"]))
                    tbody { @for cause in &causes.items {
                        tr {
                            td.number data-label="Count" { strong { (number(cause.count)) } }
                            td.text data-label="Cause" {
                                a href=(self.here().with("error", cause.cause.chars().take(500).collect::<String>())) { (shortened(&cause.cause, 300)) }
                            }
                            td data-label="Topics" { (value(Some(cause.topics.join(", ")))) }
                            td.short data-label="First" { (ago(cause.first)) }
                            td.short data-label="Last" { (ago(cause.last)) }
                        }
                    } }
                }
                @if is_capped { p.muted { "Only " (number(MOST_COUNTED)) " were counted, so others may have other causes. An action counts all that match." } }
                @else if causes.more { p.muted { "These are the commonest causes. Search for the others." } }
            }
        }
    }

    fn list(&self, list: &Page<Row>) -> Markup {
        let page = self.query.page.unwrap_or(1).max(1);
        let consumer = self.query.consumer.as_ref();
        let selected = |name| Link::count(name).with_some("consumer", consumer);
        let columns = self
            .acts()
            .then_some("-Selected")
            .into_iter()
            .chain(["Key", "Topic", "Error", "Since"]);
        html! {
            form method="post" action=(selected("retry")) { section {
                div.title {
                    h2 { @if self.query.discarded { "Newest first" } @else { "Oldest first" } }
                    @if self.acts() { div.buttons {
                        label.check hidden { input type="checkbox" data-select-all; "Select this page" }
                        button { "Retry selected" }
                        button formaction=(selected("discard")) { "Discard selected" }
                    } }
                }
                table.card #failures { (head(columns)) tbody { @for row in &list.items { (row.draw(consumer, self.acts())) } } }
                nav.pages aria-label="Pages" {
                    @if page > 1 { a.button rel="prev" href=(self.here().with("page", page - 1)) { "Previous" } }
                    @if page > 1 || list.more { span.muted { "Page " (number(page)) } }
                    @if list.more { a.button rel="next" href=(self.here().with("page", page.saturating_add(1))) { "Next" } }
                }
            } }
        }
    }
}
