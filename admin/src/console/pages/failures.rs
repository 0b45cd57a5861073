//! The failures of the outbox or of one consumer: their causes, a search, and the list.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::{
    layout::{PAGE_WAIT, Screen},
    parts::{ago, badge, button, empty, head, notice, value},
    search::{self, search, ticked, typed},
};
use crate::{
    console::{app::Visit, concerns::Tone, link::Link, problem::Result, sampler::Sample},
    failed::{
        causes::{self, FailureCause, QUICKLY_COUNTED},
        failure::{Failure, FailureState},
        list::elsewhere,
        matching::CONDITIONS,
    },
    filter::Filter,
    listing::Page,
    words::{count, number, shortened},
};

const ROWS: u32 = 50;
const CAUSES: u32 = 10;
/// The fields of a search, which go from tab to tab.
const SEARCH: &str = "topic key error cause since until";

pub(super) async fn show(mut visit: Visit) -> Result<Response> {
    let (app, view) = (visit.app.clone(), visit.app.sampler.look(PAGE_WAIT).await);
    if visit.here.fields.0.is_empty() {
        let sources = sources(view.last()?).into_iter().rev();
        let most = sources.max_by_key(|(_, failures)| *failures);
        let link = Link::failures(most.and_then(|(name, _)| name));
        return Ok(Redirect::to(&link.to_string()).into_response());
    }
    let found = search(&mut visit, CONDITIONS, ROWS, |filter| {
        app.admin.failures(filter)
    })
    .await?;
    let (here, consumer) = (&visit.here, visit.here.fields.get("consumer"));
    let top = html! {
        div.title { h1 { "Failures" } }
        nav.tabs aria-label="Whose failures" {
            @for (name, failures) in view.sample.as_deref().map(sources).unwrap_or_default() {
                a href=(in_tab(here, name)) aria-current=[(name == consumer.as_deref()).then_some("page")] {
                    (tab_name(name)) @if !view.is_stale() { " " span.tag { (number(failures)) } }
                }
            }
        }
        form.card.search action="failures" role="search" {
            @match &consumer {
                Some(name) => { input type="hidden" name="consumer" value=(name); },
                None => { input type="hidden" name="outbox" value="true"; },
            }
            div.grow { (typed(here, "error", "Error contains", "")) }
            @if here.fields.get("cause").is_some() { div.grow { (typed(here, "cause", "Cause is", "")) } }
            (typed(here, "topic", "Topic", ""))
            (typed(here, "key", "Key", ""))
            (typed(here, "since", "Since", "2h, or a time"))
            (typed(here, "until", "Until", "10m, or a time"))
            (ticked(here, "discarded", "Discarded"))
            button.primary { "Search" }
        }
    };
    let found = match found {
        Ok((filter, list)) => Ok(Failures {
            visit: &visit,
            filter,
        }
        .draw(list)
        .await?),
        Err(mistake) => Err(mistake),
    };
    Ok(search::show(
        &visit,
        Screen::new("failures", "Failures"),
        top,
        found,
    ))
}

/// The outbox and each consumer, with how many failures it has.
fn sources(sample: &Sample) -> Vec<(Option<&str>, i64)> {
    let status = &sample.status;
    let consumers = (status.consumers.iter()).map(|one| (Some(&*one.name), one.set_aside));
    let outbox = (None, status.held_keys + sample.held_topics() as i64);
    [outbox].into_iter().chain(consumers).collect()
}

fn tab_name(consumer: Option<&str>) -> String {
    consumer.map_or("Outbox".to_owned(), |name| shortened(name, 40))
}

/// The search of `here`, among the failures of a consumer or of the outbox.
fn in_tab(here: &Link, consumer: Option<&str>) -> Link {
    let search = here.fields.only(&format!("{SEARCH} discarded limit"));
    Link::failures(consumer).and(&search)
}

struct Failures<'a> {
    visit: &'a Visit,
    filter: Filter,
}

impl Failures<'_> {
    async fn draw(&self, list: Page<Failure>) -> Result<Markup> {
        let (pool, filter) = (&self.visit.app.admin.pool, &self.filter);
        let causes = async {
            let first = filter.clone().page(1).limit(CAUSES);
            match list.items.is_empty() {
                true => Ok(Page::new(Vec::new(), 0)),
                false => causes::list(&*pool.get().await?, &first, Some(QUICKLY_COUNTED)).await,
            }
        };
        let others = async {
            match filter.is_narrowed() {
                true => elsewhere(&*pool.get().await?, filter).await,
                false => Ok(Vec::new()),
            }
        };
        let (causes, others) = tokio::try_join!(causes, others)?;
        Ok(html! {
            @if !others.is_empty() { (notice(Tone::Plain, html! {
                "This search " @if !list.items.is_empty() { "also " } "matches in "
                @for (place, name) in others.iter().enumerate() {
                    @if place > 0 { ", " }
                    a href=(in_tab(&self.visit.here, name.as_deref())) { (tab_name(name.as_deref())) }
                }
                "."
            })) }
            @if list.items.is_empty() { (self.nothing()) } @else { (self.causes(&causes)) (self.list(&list)) }
        })
    }

    /// The first page of this search.
    fn first_page(&self) -> Link {
        in_tab(&self.visit.here, self.filter.consumer.as_deref())
    }

    fn page(&self) -> u32 {
        let page = self.visit.here.fields.get("page");
        page.and_then(|text| text.parse().ok()).unwrap_or(1)
    }

    fn acts(&self) -> bool {
        self.visit.visitor.acts && !self.filter.discarded
    }

    fn nothing(&self) -> Markup {
        let all = Link::failures(self.filter.consumer.as_deref());
        let discarded = self.first_page().with("discarded", true);
        match (
            self.filter.is_narrowed() || self.page() > 1,
            self.filter.discarded,
        ) {
            (true, is_discarded) => empty(
                "Nothing matches.",
                html! {
                    "Widen the search, " @if !is_discarded { a href=(discarded) { "look among the discarded" } ", " } "or " a href=(all) { "show all" } "."
                },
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
        let is_capped = matching >= QUICKLY_COUNTED.into();
        let conditions = self
            .visit
            .here
            .fields
            .only(&format!("consumer ids {SEARCH}"));
        let all = |name| {
            (Link::count(name).and(&conditions)).with_flag("all", !self.filter.is_narrowed())
        };
        // A blank field would count as none, and a cause has no spaces around it.
        let only = |cause: &str| {
            self.first_page()
                .with("cause", if cause.is_empty() { " " } else { cause })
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
                                a href=(only(&cause.cause)) { @if cause.cause.is_empty() { "no error text" } (shortened(&cause.cause, 2000)) }
                            }
                            td data-label="Topics" { (value(Some(cause.topics.join(", ")))) }
                            td.short data-label="First" { (ago(cause.first)) }
                            td.short data-label="Last" { (ago(cause.last)) }
                        }
                    } }
                }
                @if is_capped { p.muted { "Only " (number(QUICKLY_COUNTED)) " were counted, so others may have other causes. An action counts all that match." } }
                @else if causes.more { p.muted { "These are the commonest causes. Search for the others." } }
            }
        }
    }

    fn list(&self, list: &Page<Failure>) -> Markup {
        let (page, here) = (self.page(), &self.visit.here);
        let selected = |name| {
            Link::count(name)
                .and(&here.fields.only("consumer"))
                .with("from", here)
        };
        let columns = self
            .acts()
            .then_some("-Selected")
            .into_iter()
            .chain(["Key", "Topic", "Error", "Since"]);
        html! {
            form method="post" action=(selected("retry")) { section {
                div.title {
                    h2 { @if self.filter.discarded { "Newest first" } @else { "Oldest first" } }
                    @if self.acts() { div.buttons {
                        label.check hidden { input type="checkbox" data-select-all; "Select this page" }
                        button { "Retry selected" }
                        button formaction=(selected("discard")) { "Discard selected" }
                    } }
                }
                table.card #failures { (head(columns)) tbody { @for failure in &list.items { (self.row(failure)) } } }
                nav.pages aria-label="Pages" {
                    @if page > 1 { a.button rel="prev" href=(self.first_page().with("page", page - 1)) { "Previous" } }
                    @if page > 1 || list.more { span.muted { "Page " (number(page)) } }
                    @if list.more { a.button rel="next" href=(self.first_page().with("page", page.saturating_add(1))) { "Next" } }
                }
            } }
        }
    }

    fn row(&self, failure: &Failure) -> Markup {
        let here = &self.visit.here;
        let details = |id| {
            (Link::to("failure").and(&here.fields.only("consumer")))
                .with("id", id)
                .with("from", here)
        };
        let waiting = failure
            .message
            .as_ref()
            .map_or(0, |message| message.waiting);
        html! {
            tr {
                @if self.acts() { td.select {
                    @if let Some(id) = failure.id { input type="checkbox" name="ids" value=(id) aria-label={ "Select " (id) }; }
                } }
                td data-label="Key" { @match failure.id {
                    Some(id) => a href=(details(id)) { (value(failure.key.as_ref())) },
                    None => a href="outbox" { "the whole topic" },
                } }
                td data-label="Topic" { (value(Some(&failure.topic))) }
                td.text data-label="Error" { span {
                    @if failure.state == FailureState::InDoubt { (badge(Tone::Warning, "in doubt")) " " }
                    (shortened(&failure.error, 300))
                    @if waiting > 0 { " " span.tag { (number(waiting)) " behind it" } }
                    @if let Some(reason) = &failure.reason { br; small { "Discarded: " (shortened(reason, 300)) } }
                } }
                td.short data-label="Since" { (ago(failure.since)) }
            }
        }
    }
}
