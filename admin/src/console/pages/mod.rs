//! The pages. They are rendered here, and `maud` escapes all that goes into them.

mod action;
mod assets;
mod chart;
mod checks;
mod consumer;
mod consumers;
mod contents;
mod failure;
mod failures;
mod fleet;
mod history;
mod judgement;
mod layout;
mod outbox;
mod outcome;
mod overview;
mod parts;
mod pipeline;
mod problem;
mod rerun;
mod search;
mod timers;
mod trace;

use std::sync::Arc;

use axum::{
    Router, middleware,
    routing::{get, post},
};

pub(super) use self::{
    assets::routes as asset_routes, fleet::show as show_fleet, problem::show_problems,
    rerun::RerunQuery,
};
use super::app::App;

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/", get(overview::root))
        .route("/overview", get(overview::show))
        .route("/outbox", get(outbox::show))
        .route("/consumers", get(consumers::show))
        .route("/consumer", get(consumer::show))
        .route("/failures", get(failures::show))
        .route("/failure", get(failure::show))
        .route("/trace", get(trace::show))
        .route("/reprocess", get(rerun::form))
        .route("/rerun", get(rerun::rerun))
        .route("/timers", get(timers::list))
        .route("/timer", get(timers::one))
        .route("/checks", get(checks::show))
        .route("/history", get(history::show))
        .route_layer(middleware::from_fn(search::fix_times))
        .route("/count", post(action::count))
        .route("/action", get(action::show).post(action::confirm))
        .merge(assets::routes())
}
