//! The API's actions. Each answers once it has ended, and goes on if its caller leaves.

use std::{sync::Arc, time::Duration};

use axum::{Json, Router, extract::rejection::JsonRejection, http::HeaderMap, routing::post};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::{
    actions::action::Action,
    console::{
        actions::{
            job::{Confirmation, Job, Stage},
            order::{OFFERED, Order},
        },
        app::{App, Visit},
        fields::Fields,
        problem::{Problem, Result},
    },
};

type Body = std::result::Result<Json<Map<String, Value>>, JsonRejection>;

pub(super) fn routes() -> Router<Arc<App>> {
    OFFERED
        .iter()
        .fold(Router::new(), |router, &(action, _, path, _)| {
            let handler = move |visit, headers, body| act(action, visit, headers, body);
            router.route(&format!("/api/{path}"), post(handler))
        })
}

/// A dry run is a job that nobody confirms.
async fn act(action: Action, visit: Visit, headers: HeaderMap, body: Body) -> Result<Json<Value>> {
    let id = match headers.get("idempotency-key") {
        Some(key) => Uuid::try_parse_ascii(key.as_bytes())
            .map_err(|_| Problem::invalid("the Idempotency-Key must be a UUID"))?,
        None => Uuid::new_v4(),
    };
    let Json(body) = body
        .map_err(|refusal| Problem::invalid(refusal.body_text()).with_status(refusal.status()))?;
    let order = Order::new(action, Fields::from_json(body)?)?;
    let confirmation = match order.fields.flag("dry_run")? {
        true => None,
        false => Some(Confirmation::new(
            action,
            &visit.visitor.name,
            &order.fields,
        )?),
    };
    let job = visit
        .app
        .jobs
        .start(Job::new(id, order, None, confirmation))?;
    loop {
        // A rerun and its forecast have shapes of their own.
        return Ok(Json(match job.stage() {
            Stage::Counting | Stage::Running => {
                job.rest(Duration::MAX).await;
                continue;
            }
            Stage::Counted(plan) => plan
                .forecast
                .as_ref()
                .map_or(json!(*plan), |one| json!(one)),
            Stage::Ended(Ok(outcome)) => outcome
                .rerun
                .as_ref()
                .map_or(json!(outcome), |one| json!(one)),
            Stage::NotRun(problem) | Stage::Ended(Err(problem)) => return Err(problem),
        }));
    }
}
