//! The API's reads, but for the failures.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    http::header,
    response::{IntoResponse, Response},
};
use oncebox_core::IfSome;
use oncebox_migrations::Access;
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::shapes::{details, list};
use crate::{
    check::{
        options::CheckOptions,
        report::{Check, CheckReport},
    },
    console::{
        app::{App, Visit},
        pages::RerunQuery,
        params::Query,
        problem::{Problem, Result},
        series::Point,
        trace_params::TraceParams,
    },
    consumers::status::ConsumerStatus,
    gaps::{self, gap::Gap},
    history::{self, HistoryEntry},
    listing::Page,
    reruns::status::Rerun,
    status::Status,
    timers::{
        self,
        timer::{ScheduledTimer, TimerDetails},
    },
    trace::timeline::Trace,
};

/// A program would sooner wait than get an old sample.
const SAMPLE_WAIT: Duration = Duration::from_secs(12);

pub(super) fn routes() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(status))
        .routes(routes!(samples))
        .routes(routes!(consumers))
        .routes(routes!(gaps))
        .routes(routes!(timers))
        .routes(routes!(timer))
        .routes(routes!(trace))
        .routes(routes!(rerun))
        .routes(routes!(check))
        .routes(routes!(history))
}

/// The leader, the backlog, what is held, and the consumers.
///
/// All callers share one sample, whose age in seconds is in the header `Age`.
#[utoipa::path(get, path = "/api/status", responses((status = OK, description = "As `status --json`", body = Status)))]
async fn status(visit: Visit) -> Result<Response> {
    let view = visit.app.sampler.look(SAMPLE_WAIT).await;
    if view.is_stale() {
        return Err(view.why_stale());
    }
    let sample = view.last()?;
    let age = sample.at.elapsed().unwrap_or_default().as_secs();
    Ok(([(header::AGE, age)], Json(&sample.status)).into_response())
}

/// The figures of the charts, for the last 15 minutes.
#[utoipa::path(get, path = "/api/samples", responses((status = OK, description = "Oldest first", body = Vec<Point>)))]
async fn samples(visit: Visit) -> Response {
    Json(&visit.app.sampler.look(SAMPLE_WAIT).await.series.0).into_response()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ConsumersQuery {
    /// Only this consumer.
    name: Option<String>,
}

/// How each consumer is doing, and why.
#[utoipa::path(get, path = "/api/consumers", params(ConsumersQuery),
    responses((status = OK, description = "As `consumers --json`", body = Vec<ConsumerStatus>)))]
async fn consumers(
    visit: Visit,
    Query(query): Query<ConsumersQuery>,
) -> Result<Json<Vec<ConsumerStatus>>> {
    visit.check_consumer(&query.name).await?;
    Ok(Json(
        visit.app.admin.consumers(query.name.as_deref()).await?,
    ))
}

/// The offsets that consumers never read, or cannot read.
#[utoipa::path(get, path = "/api/gaps",
    responses((status = OK, description = "As `gaps list --json`", body = Vec<Gap>)))]
async fn gaps(visit: Visit) -> Result<Response> {
    let filter = visit
        .filter(&visit.here.fields, gaps::calls::CONDITIONS, 100)
        .await?;
    let found = visit.app.admin.gaps().list(filter).await?;
    let more = found.count > found.gaps.len() as i64;
    Ok(list(Page {
        items: found.gaps,
        more,
    }))
}

/// The timers, in the order in which they fire.
#[utoipa::path(get, path = "/api/timers",
    responses((status = OK, description = "As `timers list --json`", body = Vec<ScheduledTimer>)))]
async fn timers(visit: Visit) -> Result<Response> {
    let filter = visit
        .filter(&visit.here.fields, timers::calls::CONDITIONS, 100)
        .await?;
    Ok(list(visit.app.admin.timers().list(filter).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TimerQuery {
    /// Its name, or its event's id.
    id: String,
    /// Include its headers and payload.
    #[serde(default)]
    payloads: bool,
}

/// One timer.
#[utoipa::path(get, path = "/api/timers/show", params(TimerQuery),
    responses((status = OK, description = "As `timers show --json`", body = TimerDetails)))]
async fn timer(visit: Visit, Query(query): Query<TimerQuery>) -> Result<Json<Value>> {
    visit.visitor.check_payloads(query.payloads)?;
    Ok(details(
        visit.app.admin.timers().show(&query.id).await?,
        query.payloads,
    ))
}

/// What became of a key's events, or of one event. It reads Kafka for 30 seconds at most.
#[utoipa::path(get, path = "/api/trace", params(TraceParams),
    responses((status = OK, description = "As `trace --json`", body = Trace)))]
async fn trace(visit: Visit, Query(params): Query<TraceParams>) -> Result<Json<Trace>> {
    visit.visitor.check_payloads(params.payloads)?;
    let query = params
        .query(1000)?
        .ok_or_else(|| Problem::invalid("give q, id, or key with its topic"))?;
    Ok(Json(visit.app.searches.trace(query).await?))
}

/// How far a rerun has come.
#[utoipa::path(get, path = "/api/reprocess/show", params(RerunQuery),
    responses((status = OK, description = "As `reprocess --resume --json`", body = Rerun)))]
async fn rerun(visit: Visit, Query(query): Query<RerunQuery>) -> Result<Json<Rerun>> {
    Ok(Json(
        visit.app.admin.rerun(&query.consumer, query.id).await?,
    ))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
struct CheckQuery {
    /// The jobs whose grants to check. The default is `operator`.
    #[param(inline)]
    access: Vec<Job>,
    /// Check this role's grants instead of the console's own.
    role: Option<String>,
    /// Check these topics, as well as those with pending events.
    topic: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Job {
    Outbox,
    Inbox,
    Relay,
    Operator,
}

/// Tries the connections, grants and settings.
#[utoipa::path(get, path = "/api/check", params(CheckQuery),
    responses((status = OK, description = "As `check --json`", body = Vec<Check>)))]
async fn check(visit: Visit, Query(query): Query<CheckQuery>) -> Result<Json<CheckReport>> {
    let access = query.access.iter().map(|job| match job {
        Job::Outbox => Access::Outbox,
        Job::Inbox => Access::Inbox,
        Job::Relay => Access::Relay,
        Job::Operator => Access::Operator,
    });
    let options = match query.access.is_empty() {
        true => visit.app.checker.usual_options(),
        false => CheckOptions::default().access(access),
    };
    let options = options.if_some(query.role, CheckOptions::role);
    let options = query.topic.into_iter().fold(options, CheckOptions::topic);
    Ok(Json(visit.app.checker.run(options).await?))
}

/// What operators have done, newest first.
#[utoipa::path(get, path = "/api/history",
    responses((status = OK, description = "As `history --json`", body = Vec<HistoryEntry>)))]
async fn history(visit: Visit) -> Result<Response> {
    let filter = visit
        .filter(&visit.here.fields, history::CONDITIONS, 100)
        .await?;
    Ok(list(visit.app.admin.history(filter).await?))
}
