//! The page for a request that failed.

use axum::{
    extract::Request,
    http::{Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use maud::html;

use super::{layout::Screen, parts::prose};
use crate::{console::problem::Problem, words::sentence};

/// Puts a page in the place of a problem's JSON, outside the API.
pub(crate) async fn show_problems(request: Request, next: Next) -> Response {
    let path = request.uri().path().to_owned();
    let is_read = request.method() == Method::GET;
    let in_fleet = request.extensions().get().cloned();
    let (mut response, body) = next.run(request).await.into_parts();
    let problem = response.extensions.remove::<Problem>();
    let Some(problem) = problem.filter(|_| !path.starts_with("/api/")) else {
        return (response, body).into_response();
    };
    let title = match problem.kind {
        "postgres" => "Postgres is not answering",
        "kafka" => "Kafka is not answering",
        "schema" => "The schema cannot be used",
        "settings" => "A setting is wrong",
        "not_found" => "Not found",
        "forbidden" => "Not allowed",
        "busy" => "The console is busy",
        _ => "That cannot be done",
    };
    // A search is too costly to repeat unasked.
    let is_live = is_read && problem.status == StatusCode::SERVICE_UNAVAILABLE && path != "/trace";
    let mut screen = Screen::new("", title).live(is_live);
    screen.in_fleet = in_fleet;
    screen.root = "../".repeat(path.matches('/').count().saturating_sub(1));
    let body = html! {
        section.card.narrow.problem {
            h1 { (title) }
            p.text { (prose(&sentence(&problem.message))) }
            p.muted {
                @if is_live { "This page keeps trying, and comes back by itself." }
                @else { "Go back to change your request, or start from the " a href={ (screen.root) "overview" } { "overview" } "." }
            }
        }
    };
    response.headers.remove(header::CONTENT_TYPE);
    response.headers.remove(header::CONTENT_LENGTH);
    (response, screen.render(None, body)).into_response()
}
