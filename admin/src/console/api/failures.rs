//! The API's reads of the outbox's and the consumers' failures.

use std::sync::Arc;

use axum::{Json, response::Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::shapes::{details, list};
use crate::{
    console::{
        app::{App, Visit},
        params::Query,
        problem::Result,
        queries::{FailuresQuery, event_id, message_number},
    },
    failed::{
        behind::Behind,
        causes::FailureCause,
        event::{EventDetails, FailedEvent},
        message::{SetAsideDetails, SetAsideSummary},
    },
    listing::Page,
};

pub(super) fn routes() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(failures))
        .routes(routes!(causes))
        .routes(routes!(failure))
        .routes(routes!(behind))
}

/// An event of the outbox, or a consumer's message.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Failure {
    Event(FailedEvent),
    Message(SetAsideSummary),
}

/// The same in full.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum FailureDetails {
    Event(EventDetails),
    Message(SetAsideDetails),
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct FailureQuery {
    /// Its id, as the list gives it.
    id: String,
    /// The consumer that has set it aside, unless it is the outbox's.
    consumer: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PayloadsQuery {
    /// Include its headers and payload.
    #[serde(default)]
    payloads: bool,
}

/// What could not be published or handled, oldest first.
#[utoipa::path(get, path = "/api/failed", params(FailuresQuery),
    responses((status = OK, description = "As `failed list --json`", body = Vec<Failure>)))]
async fn failures(visit: Visit, Query(query): Query<FailuresQuery>) -> Result<Response> {
    fn listed<T>(page: Page<T>, kind: fn(T) -> Failure) -> Response {
        list(Page {
            items: page.items.into_iter().map(kind).collect(),
            more: page.more,
        })
    }
    visit.check_consumer(&query.consumer).await?;
    let (admin, filter) = (&visit.app.admin, query.filter(100)?);
    Ok(match &query.consumer {
        Some(name) => listed(
            admin.failed_messages(name).list(filter).await?,
            Failure::Message,
        ),
        None => listed(admin.failed_events().list(filter).await?, Failure::Event),
    })
}

/// The same, counted by what went wrong.
#[utoipa::path(get, path = "/api/failed/causes", params(FailuresQuery),
    responses((status = OK, description = "As `failed list --by-cause --json`", body = Vec<FailureCause>)))]
async fn causes(visit: Visit, Query(query): Query<FailuresQuery>) -> Result<Response> {
    visit.check_consumer(&query.consumer).await?;
    let (admin, filter) = (&visit.app.admin, query.filter(100)?);
    Ok(list(match &query.consumer {
        Some(name) => admin.failed_messages(name).by_cause(filter).await?,
        None => admin.failed_events().by_cause(filter).await?,
    }))
}

/// One failure.
#[utoipa::path(get, path = "/api/failed/show", params(FailureQuery, PayloadsQuery),
    responses((status = OK, description = "As `failed show --json`", body = FailureDetails)))]
async fn failure(
    visit: Visit,
    Query(query): Query<FailureQuery>,
    Query(PayloadsQuery { payloads }): Query<PayloadsQuery>,
) -> Result<Json<Value>> {
    visit.visitor.check_payloads(payloads)?;
    let admin = &visit.app.admin;
    let found = match &query.consumer {
        Some(name) => FailureDetails::Message(
            admin
                .failed_messages(name)
                .show(message_number(&query.id)?)
                .await?,
        ),
        None => FailureDetails::Event(admin.failed_events().show(event_id(&query.id)?).await?),
    };
    Ok(details(found, payloads))
}

/// What waits behind one failure.
#[utoipa::path(get, path = "/api/failed/behind", params(FailureQuery),
    responses((status = OK, description = "The later events or messages of its key", body = Behind)))]
async fn behind(visit: Visit, Query(query): Query<FailureQuery>) -> Result<Json<Behind>> {
    let admin = &visit.app.admin;
    Ok(Json(match &query.consumer {
        Some(name) => {
            admin
                .failed_messages(name)
                .behind(message_number(&query.id)?)
                .await?
        }
        None => admin.failed_events().behind(event_id(&query.id)?).await?,
    }))
}
