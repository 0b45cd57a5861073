//! Reads a request's parameters, and says what is wrong with them.

use std::time::SystemTime;

use axum::{
    Json,
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use super::problem::{Problem, Result};
use crate::text::parse_time;

/// The query string. A field that was left blank counts as not given.
pub(super) struct Query<T>(pub(super) T);

/// A JSON body.
pub(super) struct Body<T>(pub(super) T);

/// The fields of a query string or a form.
pub(super) struct Fields(Vec<(String, String)>);

impl Fields {
    pub(super) fn parse(parts: &[&[u8]]) -> Self {
        let fields = parts
            .iter()
            .flat_map(|part| form_urlencoded::parse(part).into_owned());
        // A blank hex field is kept, since it stands for the empty key.
        Self(
            fields
                .filter(|(name, value)| !value.is_empty() || name.ends_with("_hex"))
                .collect(),
        )
    }

    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        let place = self.0.iter().position(|(other, _)| other == name)?;
        Some(self.0.remove(place).1)
    }

    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let text = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.0)
            .finish();
        serde_html_form::from_str(&text)
            .map_err(|error| Problem::invalid(format!("a parameter is wrong: {error}")))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self> {
        let query = request.uri.query().unwrap_or_default();
        Fields::parse(&[query.as_bytes()]).read().map(Self)
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        match Json::from_request(request, state).await {
            Ok(Json(body)) => Ok(Self(body)),
            Err(refusal) => {
                Err(Problem::invalid(refusal.body_text()).with_status(refusal.status()))
            }
        }
    }
}

/// A key or an id, from the parameter `name` or from `NAME_hex`.
pub(super) fn bytes(
    name: &str,
    text: &Option<String>,
    hex: &Option<String>,
) -> Result<Option<Vec<u8>>> {
    match (text, hex) {
        (Some(_), Some(_)) => Err(Problem::invalid(format!(
            "give {name} or {name}_hex, not both"
        ))),
        (None, Some(hex)) => hex::decode(hex).map(Some).map_err(|_| {
            Problem::invalid(format!("{name}_hex needs two hex digits for each byte"))
        }),
        (text, None) => Ok(text.clone().map(String::into_bytes)),
    }
}

pub(super) fn time(name: &str, text: &Option<String>) -> Result<Option<SystemTime>> {
    let time = text
        .as_deref()
        .map(|text| parse_time(text.trim()))
        .transpose();
    time.map_err(|advice| Problem::invalid(format!("for {name}, {advice}")))
}

/// How many to list.
pub(super) fn limit(given: Option<u32>, default: u32) -> Result<u32> {
    match given.unwrap_or(default) {
        limit @ 1..=1000 => Ok(limit),
        _ => Err(Problem::invalid("limit must be from 1 to 1000")),
    }
}
