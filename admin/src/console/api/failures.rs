//! The API's reads of the outbox's and the consumers' failures.

use std::sync::Arc;

use axum::{Json, response::Response};
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::shapes::{details, list};
use crate::{
    console::{
        app::{App, Visit},
        params::Query,
        problem::Result,
    },
    failed::{
        behind::Behind,
        causes::FailureCause,
        failure::{Failure, FailureDetails},
        matching::CONDITIONS,
    },
};

pub(super) fn routes() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(failures))
        .routes(routes!(causes))
        .routes(routes!(failure))
        .routes(routes!(behind))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct FailureQuery {
    /// Its id, as the list gives it.
    id: String,
    /// The consumer that has set it aside, unless it is the outbox's.
    consumer: Option<String>,
}

/// What could not be published or handled, oldest first.
#[utoipa::path(get, path = "/api/failed",
    responses((status = OK, description = "As `failed list --json`", body = Vec<Failure>)))]
async fn failures(visit: Visit) -> Result<Response> {
    let filter = visit.filter(&visit.here.fields, CONDITIONS, 100).await?;
    Ok(list(visit.app.admin.failures(filter).await?))
}

/// The same, counted by what went wrong.
#[utoipa::path(get, path = "/api/failed/causes",
    responses((status = OK, description = "As `failed list --by-cause --json`", body = Vec<FailureCause>)))]
async fn causes(visit: Visit) -> Result<Response> {
    let filter = visit.filter(&visit.here.fields, CONDITIONS, 100).await?;
    Ok(list(visit.app.admin.failure_causes(filter).await?))
}

/// One failure.
#[utoipa::path(get, path = "/api/failed/show",
    params(FailureQuery, ("payloads" = Option<bool>, Query, description = "Include its headers and payload.")),
    responses((status = OK, description = "As `failed show --json`", body = FailureDetails)))]
async fn failure(visit: Visit, Query(query): Query<FailureQuery>) -> Result<Json<Value>> {
    let payloads = visit.here.fields.flag("payloads")?;
    visit.visitor.check_payloads(payloads)?;
    let found = (visit.app.admin).failure(query.consumer.as_deref(), &query.id);
    Ok(details(found.await?, payloads))
}

/// What waits behind one failure.
#[utoipa::path(get, path = "/api/failed/behind", params(FailureQuery),
    responses((status = OK, description = "The later events or messages of its key", body = Behind)))]
async fn behind(visit: Visit, Query(query): Query<FailureQuery>) -> Result<Json<Behind>> {
    let behind = (visit.app.admin).behind(query.consumer.as_deref(), &query.id);
    Ok(Json(behind.await?))
}
