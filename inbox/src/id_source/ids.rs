//! Which message a record is: its id, and where that id is unique.
//!
//! An id that is unique only within its topic or source is stored *qualified* by that. One topic or
//! source of each consumer keeps *bare* ids, so a consumer of one topic stores what its producer sent.

use std::{collections::BTreeMap, sync::Arc};

use super::{lookup::Scope, source::IdSource};
use crate::{
    error::{Error, ErrorKind},
    id::{MessageId, is_unique},
    message::Message,
    record::Record,
};

/// Comes before the spelling of a source that takes tombstones.
const WITH_TOMBSTONES: &str = "tombstones,";

type Filter = dyn Fn(&Message) -> bool + Send + Sync;
type ByTopic<T> = BTreeMap<String, T>;

/// All that a consumer was told about ids.
#[derive(Clone, Default)]
#[allow(missing_debug_implementations, reason = "internal")]
pub struct Ids {
    pub(crate) general: IdSource,
    pub(crate) own: ByTopic<IdSource>,
    /// The topic whose ids each of these shares.
    pub(crate) shared: ByTopic<String>,
    /// Under a window, the user has said what counts as the same.
    pub(crate) windowed: bool,
    /// Whether a tombstone without an id of its own is known by its position.
    pub(crate) takes_tombstones: bool,
    /// Tells the messages whose type the consumer skips.
    pub(crate) is_skipped: Option<Arc<Filter>>,
}

/// Whose ids a consumer stores bare. Neither part changes once it is set.
#[derive(Clone, Debug, Default)]
pub struct Bare {
    /// The consumer's first topic.
    pub topic: String,
    /// A CloudEvents source, or empty for the topic. `None` until an id has needed it.
    pub source: Option<Vec<u8>>,
}

/// A message's id. If that is not unique everywhere, `within` has its source, or is empty for its topic.
pub(crate) struct Found {
    pub(crate) id: MessageId,
    pub(crate) within: Option<Vec<u8>>,
}

impl Ids {
    pub(crate) fn source_of(&self, topic: &str) -> &IdSource {
        self.own.get(topic).unwrap_or(&self.general)
    }

    pub(crate) fn find(&self, message: &Message) -> Result<Found, Error> {
        let source = self.source_of(message.topic());
        let own = |usable: bool| usable.then(|| source.read(message).ok()).flatten();
        let id = match (message.payload(), &self.is_skipped) {
            (None, _) if self.takes_tombstones => own(source.tells_deletes_apart()),
            (None, _) if source.is_key() && !self.windowed => {
                let problem = "a delete has the key of its put, so the key is no id for it: \
                    handle or skip tombstones with `tombstones`, then retry";
                return Err(Error::new(ErrorKind::Rejected, problem));
            }
            // A wanted message with the same id would be lost.
            (Some(_), Some(is_skipped)) if is_skipped(message) => own(source.tells_types_apart()),
            _ => Some(source.find(message)?),
        };
        // A closure for one topic cannot say what counts as the same in another.
        let is_own_closure = source.is_custom() && self.own.contains_key(message.topic());
        let is_local = !self.windowed && (source.reads_a_field() || is_own_closure);
        let local = id
            .as_ref()
            .filter(|id| is_local && !is_unique(id.as_bytes()));
        Ok(Found {
            within: local.map(|id| source.event_source(message, id).unwrap_or_default()),
            id: id.unwrap_or_else(|| message.record.position_id()),
        })
    }

    /// Makes a `consumer`'s message of `record`. Also returns where its id is unique, if not everywhere.
    pub(crate) fn identify(
        &self,
        record: &Arc<Record>,
        consumer: &Arc<str>,
        bare: &Bare,
    ) -> Result<(Message, Option<Vec<u8>>), Error> {
        let (mut message, within) = self.with_id(Message::of(record.clone()), bare)?;
        if self.windowed && record.time.is_none() {
            let problem = "the record has no timestamp, which a window needs";
            return Err(Error::new(ErrorKind::Rejected, problem));
        }
        message.consumer = Some(consumer.clone());
        message.windowed = self.windowed;
        Ok((message, within))
    }

    /// Gives `message` its id, and the form in which that is stored.
    fn with_id(
        &self,
        mut message: Message,
        bare: &Bare,
    ) -> Result<(Message, Option<Vec<u8>>), Error> {
        let found = self.find(&message)?;
        message.qualified = self.qualified(&found, message.topic(), bare);
        message.id = found.id;
        Ok((message, found.within))
    }

    /// The stored form of a message's id, unless that is bare.
    fn qualified(&self, found: &Found, topic: &str, bare: &Bare) -> Option<Vec<u8>> {
        let within = found.within.as_deref()?;
        let owner = |topic| self.shared.get(topic).map_or(topic, String::as_str);
        let (scope, is_first) = match within {
            [] => (
                Scope::Topic(owner(topic)),
                owner(topic) == owner(&bare.topic),
            ),
            source => (Scope::Source(source), true),
        };
        // A general closure's ids are all bare, and could equal these.
        let is_bare =
            is_first && bare.source.as_deref() == Some(within) && !self.general.is_custom();
        (!is_bare).then(|| scope.qualify(found.id.as_bytes()).stored().into_owned())
    }

    pub(crate) fn problem(&self, topics: &[String]) -> Option<String> {
        // A former topic may be among those that share ids, unless it could be a slip for one that is left out.
        let all_share = topics.iter().all(|topic| self.shared.contains_key(topic));
        let mut named = self
            .own
            .keys()
            .chain(self.shared.keys().filter(|_| !all_share));
        let unread = named.find(|topic| !topics.contains(topic)).map(|topic| {
            format!("`id_for` or `share_ids` names the topic {topic:?}, which the consumer does not read")
        });
        let mut sources = self.own.values().chain([&self.general]);
        unread.or_else(|| sources.find_map(IdSource::problem))
    }

    /// How a consumer's report names it: the general source, and then any exceptions as JSON.
    pub(crate) fn spelling(&self) -> String {
        let prefix = if self.takes_tombstones {
            WITH_TOMBSTONES
        } else {
            ""
        };
        let general = self.general.spelling();
        if self.own.is_empty() && self.shared.is_empty() {
            return format!("{prefix}{general}");
        }
        let own = self.own.iter();
        let own: BTreeMap<_, _> = own.map(|(topic, one)| (topic, one.spelling())).collect();
        format!("{prefix}{}", serde_json::json!([general, own, self.shared]))
    }
}

/// For operators' tools, which must find ids as a consumer does.
impl Ids {
    /// What a consumer has reported, unless that has a closure, which only the consumer can apply.
    pub fn reported(spelling: &str, windowed: bool) -> Option<Self> {
        let plain = spelling.strip_prefix(WITH_TOMBSTONES);
        let text = plain.unwrap_or(spelling);
        let (general, own, shared): (String, ByTopic<String>, _) = serde_json::from_str(text)
            .unwrap_or_else(|_| (text.into(), ByTopic::new(), ByTopic::new()));
        let parse = |(topic, source): (String, String)| Some((topic, source.parse().ok()?));
        Some(Self {
            general: general.parse().ok()?,
            own: own.into_iter().map(parse).collect::<Option<_>>()?,
            shared,
            windowed,
            takes_tombstones: plain.is_some(),
            is_skipped: None,
        })
    }

    /// The id that the handler sees, and the one that the inbox stores.
    pub fn of(&self, message: &Message, bare: &Bare) -> Option<(MessageId, Vec<u8>)> {
        let (message, _) = self.with_id(message.clone(), bare).ok()?;
        let stored = message.stored_id().into_owned();
        Some((message.id, stored))
    }
}
