//! What the pages with a search form share: they take what people paste, and keep the form after a mistake.

use axum::{
    extract::Request,
    http::StatusCode,
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};

use super::{
    layout::Screen,
    parts::{checkbox, field, notice, prose},
};
use crate::{
    console::{
        app::Visit,
        concerns::Tone,
        link::Link,
        problem::{Problem, Result},
    },
    filter::Filter,
    listing::Page,
    text::{parse_time, timestamp},
    words::sentence,
};

/// Puts the time in the place of an age in a page's address, so that a shared link shows the same.
pub(super) async fn fix_times(request: Request, next: Next) -> Response {
    let mut link = Link::of_request(request.uri());
    let mut has_age = false;
    for (name, text) in &mut link.fields.0 {
        let is_age = text.trim().get(4..5) != Some("-");
        if let ("since" | "until", true, Ok(time)) = (&**name, is_age, parse_time(text)) {
            (*text, has_age) = (timestamp(time), true);
        }
    }
    match has_age {
        true => Redirect::to(&link.to_string()).into_response(),
        false => next.run(request).await,
    }
}

/// Lists what the page's fields select, without the spaces around them unless something matches with
/// those. It leaves in `visit` the fields as they matched. The inner error is the visitor's mistake.
pub(super) async fn search<T, F>(
    visit: &mut Visit,
    conditions: &str,
    rows: u32,
    list: impl Fn(Filter) -> F,
) -> Result<Result<(Filter, Page<T>)>>
where
    F: Future<Output = crate::error::Result<Page<T>>>,
{
    let mut found = Err(Problem::invalid("there is nothing to search"));
    for fields in visit.here.fields.spellings() {
        let attempt = async {
            let filter = visit.filter(&fields, conditions, rows).await?;
            Ok::<_, Problem>((filter.clone(), list(filter).await?))
        };
        found = attempt.await;
        visit.here.fields = fields;
        match &found {
            Err(problem) if !problem.status.is_client_error() => return Err(problem.clone()),
            Ok((_, page)) if !page.items.is_empty() => break,
            _ => {}
        }
    }
    Ok(found)
}

/// The page with its form, and under that what was found or what is wrong.
pub(super) fn show(visit: &Visit, screen: Screen, top: Markup, found: Result<Markup>) -> Response {
    let status = found
        .as_ref()
        .err()
        .map_or(StatusCode::OK, |mistake| mistake.status);
    let found =
        found.unwrap_or_else(|mistake| notice(Tone::Bad, prose(&sentence(&mistake.message))));
    (status, screen.show(visit, html! { (top) (found) })).into_response()
}

/// A field with what `here` has for it. A key or an id that came in hex stays so.
pub(super) fn typed(here: &Link, name: &str, label: &str, example: &str) -> Markup {
    let hex = format!("{name}_hex");
    match here.fields.get(&hex) {
        Some(text) => field(&hex, &format!("{label}, in hex"), &Some(text), ""),
        None => field(name, label, &here.fields.get(name), example),
    }
}

pub(super) fn ticked(here: &Link, name: &str, label: &str) -> Markup {
    checkbox(name, label, here.fields.flag(name).unwrap_or_default())
}
