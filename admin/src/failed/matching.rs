//! The failures that a filter selects, as SQL.

use oncebox_core::Param;
use oncebox_inbox::store::set_aside::stored::List;
use uuid::Uuid;

use crate::{error::Result, filter::Filter, store::holds};

pub(crate) const CONDITIONS: &str = "consumer ids topic key error cause since until discarded";

/// An error with `#` for each UUID and number, so that failures of one cause read alike. It is short
/// enough for a link, and has nothing that printing would change, so it can be pasted back.
pub(super) const CAUSE: &str = r#"btrim(regexp_replace(
    left(regexp_replace(error collate "C", '[0-9a-f]{8}-[0-9a-f-]{27}|[0-9]+', '#', 'g'), 500),
    E'[\\u0001-\\u001f\\u007f-\\u009f\\u202a-\\u202e\\u2066-\\u2069]', ' ', 'g'))"#;

pub(super) struct Matching<'a> {
    pub(super) filter: &'a Filter,
    /// The ids that were given, for messages.
    pub(super) numbers: Option<Vec<i64>>,
    /// The same for events.
    pub(super) uuids: Option<Vec<Uuid>>,
}

impl<'a> Matching<'a> {
    pub(super) fn new(filter: &'a Filter) -> Result<Self> {
        let number = "a set-aside message's id: use the number that the list of failures gives";
        let uuid = "an event's id: an event's id is a UUID, and a consumer's message needs the consumer's name, as with --consumer";
        let (numbers, uuids) = match filter.consumer {
            Some(_) => (filter.parsed_ids(number)?, None),
            None => (None, filter.parsed_ids(uuid)?),
        };
        Ok(Self {
            filter,
            numbers,
            uuids,
        })
    }

    /// Those of the consumer, or else the outbox's.
    pub(super) fn rows(&self) -> String {
        match self.filter.consumer {
            Some(_) => self.messages() + " and consumer = $9",
            None => self.events(),
        }
    }

    pub(super) fn events(&self) -> String {
        let source = if self.filter.discarded {
            holds::DISCARDED
        } else {
            holds::HELD
        };
        narrowed(source) + " and ($8 is null or id in (select unnest($8)))"
    }

    /// Those of all consumers.
    pub(super) fn messages(&self) -> String {
        let source = format!(
            "select seq, consumer, topic, key, coalesce(error, '') as error, at, in_doubt from ({}) as listed",
            self.list().query()
        );
        narrowed(&source) + " and ($7 is null or seq = any ($7))"
    }

    pub(super) fn list(&self) -> List {
        if self.filter.discarded {
            List::Discarded
        } else {
            List::Failed
        }
    }

    pub(super) fn params(&self) -> [&dyn Param; 9] {
        let filter = self.filter;
        [
            &filter.topic,
            &filter.key,
            &filter.error,
            &filter.since,
            &filter.until,
            &filter.cause,
            &self.numbers,
            &self.uuids,
            &filter.consumer,
        ]
    }
}

/// `source` must have the columns `topic`, `key`, `error` and `at`.
fn narrowed(source: &str) -> String {
    // A cause's pattern is costly, so an error must first have each of its pieces.
    let has_pieces = |cause| {
        format!(
            "error like all (array(
                select '%' || translate(piece, chr(92) || ' ', '__') || '%' from unnest(string_to_array({cause}, '#')) as piece))"
        )
    };
    format!(
        "from ({source}) as failure
        where ($1 is null or topic = $1) and ($2 is null or key = $2)
            and ($4 is null or at >= $4) and ($5 is null or at < $5)
            and ($3 is null or strpos(lower(error), lower($3)) > 0 or strpos($3, '#') > 0 and {} and strpos({CAUSE}, $3) > 0)
            and ($6 is null or case when {} then {CAUSE} = btrim($6) end)",
        has_pieces("$3"),
        has_pieces("btrim($6)")
    )
}
