//! The parameters of a trace, which its page and the API share.

use std::time::Duration;

use oncebox_core::IfSome;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    fields::{bytes, limit, time},
    problem::{Problem, Result},
};
use crate::trace::query::TraceQuery;

/// For how long a trace reads Kafka. The command has no such limit.
const TRACE_TIME: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct TraceParams {
    /// A key or an id, if you do not know which. Without a topic, this reads all topics.
    pub(super) q: Option<String>,
    /// The topic to look in.
    pub(super) topic: Option<String>,
    /// The events with this key. It needs a topic.
    pub(super) key: Option<String>,
    /// The same, for a key that is not text.
    pub(super) key_hex: Option<String>,
    /// The event with this id.
    pub(super) id: Option<String>,
    /// The same, for an id that is not text.
    pub(super) id_hex: Option<String>,
    /// Read Kafka from this time on: an RFC 3339 time, or an age. The default is 24h.
    pub(super) since: Option<String>,
    /// The most events, up to 1000. The last ones are kept.
    #[param(value_type = Option<u32>)]
    pub(super) limit: Option<String>,
    /// Read every partition, and not only the one that the key is sent to now.
    pub(super) all_partitions: bool,
    /// Read the other topics too, for the events' causes and effects.
    pub(super) follow: bool,
    /// Include headers and payloads.
    pub(super) payloads: bool,
}

impl TraceParams {
    /// `None` if nothing is asked for.
    pub(super) fn query(&self, default_limit: u32) -> Result<Option<TraceQuery>> {
        // No topic's name has a space.
        let topic = self.topic.as_deref().map(str::trim);
        let topic = topic.filter(|topic| !topic.is_empty());
        let key = bytes("key", &self.key, &self.key_hex)?;
        let query = match (&self.q, key, bytes("id", &self.id, &self.id_hex)?, topic) {
            (None, None, None, _) => return Ok(None),
            (Some(text), None, None, _) => TraceQuery::key_or_id(text.as_str()),
            (None, None, Some(id), _) => TraceQuery::id(id),
            (None, Some(key), None, Some(topic)) => {
                TraceQuery::key(topic, key).all_partitions(self.all_partitions)
            }
            _ => {
                return Err(Problem::invalid(
                    "give one of q, id, and key with its topic",
                ));
            }
        };
        let most = self
            .limit
            .as_ref()
            .map(|text| text.trim().parse().unwrap_or(0));
        let mut query = query
            .if_some(topic, TraceQuery::topic)
            .if_some(time("since", &self.since)?, TraceQuery::since)
            .limit(limit(most, default_limit)?)
            .follow(self.follow);
        query.is_pasted = self.key_hex.is_none() && self.id_hex.is_none();
        Ok(Some(query.contents(self.payloads).time_limit(TRACE_TIME)))
    }
}
