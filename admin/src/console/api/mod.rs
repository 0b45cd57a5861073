//! The JSON API. Its OpenAPI document is generated from the handlers' attributes and types.

mod actions;
mod document;
mod failures;
mod reads;
mod shapes;

use std::{future::ready, sync::Arc};

use axum::{Json, Router, routing::get};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use super::{app::App, problem::Problem};
use crate::{
    actions::{outcome::Outcome, plan::Plan},
    reruns::status::RerunForecast,
};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "oncebox",
        description = "What the `oncebox` command can ask or do, in the shapes of its `--json`."
    ),
    // Relative to this document, wherever the console is mounted.
    servers((url = "..")),
    components(schemas(Problem, Outcome, Plan, RerunForecast))
)]
struct Document;

pub(super) fn routes() -> Router<Arc<App>> {
    let (router, document) = OpenApiRouter::with_openapi(Document::openapi())
        .merge(reads::routes())
        .merge(failures::routes())
        .split_for_parts();
    let mut document = serde_json::json!(document);
    document::complete(&mut document);
    router.merge(actions::routes()).route(
        "/api/openapi.json",
        get(move || ready(Json(document.clone()))),
    )
}
