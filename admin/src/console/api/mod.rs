//! The JSON API. Its OpenAPI document is generated from the handlers' attributes and types.

mod actions;
mod failures;
mod reads;
mod shapes;

use std::{future::ready, sync::Arc};

use axum::{Json, Router, routing::get};
use utoipa::{
    OpenApi,
    openapi::{Content, Ref, ResponseBuilder},
};
use utoipa_axum::router::OpenApiRouter;

use super::{app::App, problem::Problem};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "oncebox",
        description = "What the `oncebox` command can ask or do, in the shapes of its `--json`."
    ),
    // Relative to this document, wherever the console is mounted.
    servers((url = "..")),
    components(schemas(Problem))
)]
struct Document;

pub(super) fn routes() -> Router<Arc<App>> {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .merge(reads::routes())
        .merge(failures::routes())
        .merge(actions::routes())
        .split_for_parts();
    let problem = ResponseBuilder::new()
        .description("The request was refused, or a server failed")
        .content(
            "application/json",
            Content::new(Some(Ref::from_schema_name("Problem"))),
        )
        .build();
    let paths = document.paths.paths.values_mut();
    for operation in paths
        .flat_map(|path| [&mut path.get, &mut path.post])
        .flatten()
    {
        operation
            .responses
            .responses
            .insert("default".to_owned(), problem.clone().into());
    }
    router.route(
        "/api/openapi.json",
        get(move || ready(Json(document.clone()))),
    )
}
