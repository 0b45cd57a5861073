//! Where a record seems to have the id or the type that a source did not find.
//!
//! Such a place is named and never read, since a wrong guess could take two messages for one.
//! Each is given in the spelling that an `IdSource` parses from.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{cloud_event, json};
use crate::message::Message;

/// A name is shown only if it is a spelling of a known one, and no longer than this.
const LONGEST_NAME: usize = 100;

/// What a source looks for.
#[derive(Clone, Copy)]
pub(crate) enum Sought {
    Id,
    Type,
}

impl Sought {
    /// What CloudEvents over HTTP, Spring, MassTransit, CAP, Axon, Watermill and others call it, folded.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Id => &[
                "id",
                "ceid",
                "eventid",
                "messageid",
                "msgid",
                "axonmessageid",
                "capmsgid",
                "watermillmessageuuid",
            ],
            Self::Type => &[
                "type",
                "cetype",
                "eventtype",
                "eventname",
                "messagetype",
                "typeid",
                "name",
                "axonmessagetype",
                "capmsgtype",
                "mtmessagetype",
            ],
        }
    }

    /// Whether `name` is `wanted` in another spelling, or both are usual names for this.
    fn is_near(self, name: &str, wanted: &str) -> bool {
        let is_usual = |name: &str| self.names().contains(&fold(name).as_str());
        name.len() <= LONGEST_NAME
            && (fold(name) == fold(wanted) || is_usual(name) && is_usual(wanted))
    }

    /// Any usual place, for a source that names none.
    pub(super) fn anywhere(self, message: &Message) -> Option<String> {
        let usual = match self {
            Self::Id => "eventid",
            Self::Type => "type",
        };
        self.header(message, usual).or_else(|| match self {
            Self::Id if cloud_event::find(message).is_ok() => Some("cloudevent".to_owned()),
            _ => {
                let pointer = self.field(json::parse(message).ok()?, "", usual)?;
                Some(format!("json:{pointer}"))
            }
        })
    }

    pub(super) fn header(self, message: &Message, wanted: &str) -> Option<String> {
        let mut near = message.headers().filter_map(|(name, value)| {
            let name = str::from_utf8(name).ok()?;
            (!value?.is_empty() && self.is_near(name, wanted)).then_some(name)
        });
        near.next().map(|name| format!("header:{name}"))
    }

    /// A pointer like `wanted` that leads to a string or a number.
    pub(super) fn pointer(self, root: &RawValue, wanted: &str) -> Option<String> {
        let (parents, last) = wanted.rsplit_once('/')?;
        let mut path = String::new();
        for step in parents.split('/').skip(1) {
            let mut names = fields(root, &path).into_keys();
            let near = names.find(|name| name.len() <= LONGEST_NAME && fold(name) == fold(step));
            path = format!("{path}/{}", near.as_deref().unwrap_or(step));
        }
        self.field(root, &path, last)
    }

    fn field(self, root: &RawValue, parent: &str, wanted: &str) -> Option<String> {
        // In a payload, these more often belong to the thing that the message is about.
        let is_vague = |name: &str| {
            ["id", "name", "typeid"].contains(&fold(name).as_str()) && fold(name) != fold(wanted)
        };
        let is_near = |name: &str| self.is_near(name, wanted) && !is_vague(name);
        let mut fields = fields(root, parent).into_iter();
        let (name, _) =
            fields.find(|(name, value)| is_near(name) && json::scalar_at(value, "").is_ok())?;
        Some(format!("{parent}/{name}"))
    }
}

fn fields<'a>(root: &'a RawValue, pointer: &str) -> BTreeMap<String, &'a RawValue> {
    let object = json::walk(root, pointer).and_then(|value| serde_json::from_str(value.get()).ok());
    object.unwrap_or_default()
}

/// Without letter case, an `X-` and the marks that naming styles add.
fn fold(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let name = name.strip_prefix("x-").unwrap_or(&name);
    name.replace(['-', '_', '.', '@', '$'], "")
}
