//! The routes of a consumer, and the choice among them.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use tracing::info;

use super::type_source::TypeSource;
use crate::{
    consumer::is_skipped_tombstone, failure::Failure, id::MessageId, id_source::IdSource,
    message::Message, runtime::Handling, telemetry, transaction::Tx,
};

/// Skipped types are logged once each, and a producer may invent them without end.
const MOST_LOGGED: usize = 100;
const LONGEST_NAME_SHOWN: usize = 100;

pub(super) type Route =
    Box<dyn for<'a> Fn(&'a mut Tx<'_>, &'a Message) -> Handling<'a> + Send + Sync>;

#[derive(Default)]
pub(super) struct Table {
    pub(super) topics: BTreeMap<String, Topic>,
    pub(super) skips_unknown: bool,
    pub(super) skips_tombstones: bool,
    logged: Mutex<HashSet<String>>,
}

#[derive(Default)]
pub(super) struct Topic {
    pub(super) type_source: TypeSource,
    pub(super) on_tombstone: Option<Route>,
    routes: Vec<Route>,
    /// Each name and alias, with its route's place.
    names: BTreeMap<&'static str, usize>,
}

impl Topic {
    /// Fails with a name that is taken or empty.
    pub(super) fn add(
        &mut self,
        names: impl Iterator<Item = &'static str>,
        route: Route,
    ) -> Result<(), &'static str> {
        let place = self.routes.len();
        self.routes.push(route);
        for name in names {
            if name.is_empty() || *self.names.entry(name).or_insert(place) != place {
                return Err(name);
            }
        }
        Ok(())
    }

    fn route_of(&self, name: &[u8]) -> Option<&Route> {
        self.routes
            .get(*self.names.get(str::from_utf8(name).ok()?)?)
    }

    pub(super) fn problem(&self, topic: &str, id: &IdSource) -> Option<String> {
        match self.type_source.fixed_name() {
            _ if id.is_content() && self.routes.len() > 1 && self.type_source.is_header() => {
                Some(format!(
                    "the types of {topic:?} are in a header, which `IdSource::content` ignores, so two types with one payload would be duplicates: choose another id source"
                ))
            }
            _ if self.routes.is_empty() && self.on_tombstone.is_none() => Some(format!(
                "the topic {topic:?} has no route: add one with `on`, which also has the consumer read its type's topic"
            )),
            Some(name) if !self.names.contains_key(name) => Some(format!(
                "every message of {topic:?} is {name:?}, which has no route"
            )),
            _ => self.type_source.problem(),
        }
    }
}

impl Table {
    pub(super) fn handle<'a>(&self, tx: &'a mut Tx<'_>, message: &'a Message) -> Handling<'a> {
        match self.choose(message) {
            Ok(Some(route)) => route(tx, message),
            Ok(None) => Box::pin(async { Ok(()) }),
            Err(problem) => Box::pin(async { Err(Failure::reject(problem)) }),
        }
    }

    pub(super) fn has_unknown_type(&self, message: &Message) -> bool {
        self.topics.get(message.topic()).is_some_and(|topic| {
            let name = topic.type_source.find(message);
            name.is_ok_and(|name| topic.route_of(&name).is_none())
        })
    }

    /// `None` to skip the message. One that names no type is never skipped: a wrong source would lose them all.
    fn choose(&self, message: &Message) -> Result<Option<&Route>, String> {
        let topic = self
            .topics
            .get(message.topic())
            .ok_or("the consumer has no route for this topic")?;
        if message.payload().is_none() {
            return match &topic.on_tombstone {
                Some(route) => Ok(Some(route)),
                None if self.skips_tombstones && is_skipped_tombstone(message) => Ok(None),
                None => Err("the message is a tombstone: add `on_tombstone` or `.tombstones(Tombstones::Skip)`, then retry".to_owned()),
            };
        }
        let name = topic.type_source.find(message)?;
        if let Some(route) = topic.route_of(&name) {
            return Ok(Some(route));
        }
        let name = MessageId::from(&name[..name.len().min(LONGEST_NAME_SHOWN)]).to_string();
        if !self.skips_unknown {
            let known = topic.names.keys().copied().collect::<Vec<_>>().join(", ");
            return Err(format!(
                "no route takes the type {name:?}, only {known}: add a route or an alias, or `skip_unknown`, then retry"
            ));
        }
        self.note_skipped(message, name);
        Ok(None)
    }

    fn note_skipped(&self, message: &Message, name: String) {
        let (Some(consumer), topic) = (&message.consumer, &message.record.topic) else {
            return;
        };
        telemetry::skipped(consumer, topic, "unknown_type");
        let mut logged = self.logged.lock();
        if logged.len() < MOST_LOGGED && logged.insert(name.clone()) {
            let (partition, offset) = (message.partition(), message.offset());
            info!(%consumer, %topic, partition, offset, r#type = name, "skipping a type that has no route, from this message on");
        }
    }
}
