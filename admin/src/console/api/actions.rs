//! The API's actions. Each answers once it has ended, and goes on if its caller leaves.

use std::{sync::Arc, time::Duration};

use axum::{Json, extract::FromRequestParts, http::request::Parts};
use serde::Serialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};
use uuid::Uuid;

use crate::{
    console::{
        actions::{
            failures::MessageCount,
            gaps::{GapAction, GapCount},
            job::{Confirmation, Stage},
            order::Order,
            pause::Resumed,
            requests::{
                CancelRerunRequest, FailuresRequest, GapsRequest, PauseRequest, RerunForm,
                TimersRequest,
            },
        },
        app::{App, Visit},
        params::Body,
        problem::{Problem, Result},
    },
    failed::events::EndedHolds,
    pause::Paused,
    reruns::status::{Rerun, RerunForecast},
    timers::change::ChangedTimers,
};

type Answer = Result<Json<Value>>;

pub(super) fn routes() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(retry))
        .routes(routes!(discard))
        .routes(routes!(reprocess))
        .routes(routes!(cancel_rerun))
        .routes(routes!(cancel_timers))
        .routes(routes!(fire_timers))
        .routes(routes!(acknowledge_gaps))
        .routes(routes!(retry_gaps))
        .routes(routes!(skip_gaps))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
struct Key {
    /// A UUID of your choice. A repeat with the same one gets the first answer, and does nothing twice.
    #[param(rename = "Idempotency-Key")]
    id: Option<Uuid>,
}

impl<S: Sync> FromRequestParts<S> for Key {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self> {
        let given = request.headers.get("idempotency-key");
        let id = given
            .map(|text| Uuid::try_parse_ascii(text.as_bytes()))
            .transpose();
        Ok(Self {
            id: id.map_err(|_| Problem::invalid("the Idempotency-Key must be a UUID"))?,
        })
    }
}

/// Events of the outbox, or a consumer's messages.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes an answer")]
enum Released {
    Events(EndedHolds),
    Messages(MessageCount),
}

/// The rerun, or after `dry_run` what it would do.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes an answer")]
enum RerunAnswer {
    Begun(Rerun),
    Counted(RerunForecast),
}

/// A dry run is a job that nobody confirms.
async fn act(visit: Visit, key: Key, order: Order) -> Answer {
    let given = order.given();
    let confirmation = match given["dry_run"] == true {
        true => None,
        false => Some(Confirmation::new(
            &order,
            &visit.visitor.name,
            given["reason"].as_str(),
        )?),
    };
    let job = (visit.app.jobs).start(key.id.unwrap_or_else(Uuid::new_v4), order, confirmation)?;
    loop {
        match job.stage() {
            Stage::Counting | Stage::Running(_) => job.rest(Duration::MAX).await,
            Stage::Counted(count) => return Ok(Json(count.json)),
            Stage::Done(_, outcome) => return Ok(Json(outcome.json)),
            Stage::NotRun(problem) | Stage::Failed(_, problem) => return Err(problem),
        }
    }
}

/// Stops publishing, or a consumer's handlers, also across restarts.
#[utoipa::path(post, path = "/api/pause", params(Key), request_body = PauseRequest,
    responses((status = OK, description = "How the pause took effect", body = Paused)))]
async fn pause(visit: Visit, key: Key, Body(request): Body<PauseRequest>) -> Answer {
    act(visit, key, Order::Pause(request)).await
}

/// Goes on after a pause.
#[utoipa::path(post, path = "/api/resume", params(Key), request_body = PauseRequest,
    responses((status = OK, description = "Whether it was paused", body = Resumed)))]
async fn resume(visit: Visit, key: Key, Body(request): Body<PauseRequest>) -> Answer {
    act(visit, key, Order::Resume(request)).await
}

/// Has failures tried again.
#[utoipa::path(post, path = "/api/failed/retry", params(Key), request_body = FailuresRequest,
    responses((status = OK, description = "As `failed retry --json`", body = Released)))]
async fn retry(visit: Visit, key: Key, Body(request): Body<FailuresRequest>) -> Answer {
    act(visit, key, Order::Retry(request)).await
}

/// Gives failures up, and keeps copies.
#[utoipa::path(post, path = "/api/failed/discard", params(Key), request_body = FailuresRequest,
    responses((status = OK, description = "As `failed discard --json`", body = Released)))]
async fn discard(visit: Visit, key: Key, Body(request): Body<FailuresRequest>) -> Answer {
    act(visit, key, Order::Discard(request)).await
}

/// Has a consumer handle messages once more. It answers as soon as the consumer has been asked.
#[utoipa::path(post, path = "/api/reprocess", params(Key), request_body = RerunForm,
    responses((status = OK, description = "As `reprocess --json`", body = RerunAnswer)))]
async fn reprocess(visit: Visit, key: Key, Body(request): Body<RerunForm>) -> Answer {
    match request.dry_run {
        true => act(visit, key, Order::Rerun(request)).await,
        false => act(visit, key, Order::UncountedRerun(request)).await,
    }
}

/// Stops a rerun, and takes back the messages that have not run.
#[utoipa::path(post, path = "/api/reprocess/cancel", params(Key), request_body = CancelRerunRequest,
    responses((status = OK, description = "As `reprocess --cancel --json`", body = MessageCount)))]
async fn cancel_rerun(visit: Visit, key: Key, Body(request): Body<CancelRerunRequest>) -> Answer {
    act(visit, key, Order::CancelRerun(request)).await
}

/// Deletes timers, so that they are never published.
#[utoipa::path(post, path = "/api/timers/cancel", params(Key), request_body = TimersRequest,
    responses((status = OK, description = "As `timers cancel --json`", body = ChangedTimers)))]
async fn cancel_timers(visit: Visit, key: Key, Body(request): Body<TimersRequest>) -> Answer {
    act(visit, key, Order::CancelTimers(request)).await
}

/// Has timers published now.
#[utoipa::path(post, path = "/api/timers/fire", params(Key), request_body = TimersRequest,
    responses((status = OK, description = "As `timers fire --json`", body = ChangedTimers)))]
async fn fire_timers(visit: Visit, key: Key, Body(request): Body<TimersRequest>) -> Answer {
    act(visit, key, Order::FireTimers(request)).await
}

/// Takes gaps out of the status.
#[utoipa::path(post, path = "/api/gaps/ack", params(Key), request_body = GapsRequest,
    responses((status = OK, description = "As `gaps ack --json`", body = GapCount)))]
async fn acknowledge_gaps(visit: Visit, key: Key, Body(request): Body<GapsRequest>) -> Answer {
    act(visit, key, Order::Gaps(GapAction::Acknowledge, request)).await
}

/// Has partitions read again that are stopped at a corrupt record.
#[utoipa::path(post, path = "/api/gaps/retry", params(Key), request_body = GapsRequest,
    responses((status = OK, description = "As `gaps retry --json`", body = GapCount)))]
async fn retry_gaps(visit: Visit, key: Key, Body(request): Body<GapsRequest>) -> Answer {
    act(visit, key, Order::Gaps(GapAction::Retry, request)).await
}

/// Gives up the corrupt batches at which partitions are stopped.
#[utoipa::path(post, path = "/api/gaps/skip", params(Key), request_body = GapsRequest,
    responses((status = OK, description = "As `gaps skip --json`", body = GapCount)))]
async fn skip_gaps(visit: Visit, key: Key, Body(request): Body<GapsRequest>) -> Answer {
    act(visit, key, Order::Gaps(GapAction::Skip, request)).await
}
