//! The fields of a query string, a form or a JSON body, and the one way from them to a filter.

use oncebox_core::IfSome;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::problem::{Problem, Result};
use crate::{filter::Filter, text::parse_time};

#[derive(Clone, Default, PartialEq)]
pub(super) struct Fields(pub(super) Vec<(String, String)>);

impl Fields {
    /// A field that was left blank counts as not given.
    pub(super) fn parse(parts: &[&[u8]]) -> Self {
        let fields = (parts.iter()).flat_map(|part| form_urlencoded::parse(part).into_owned());
        // A blank hex field is kept, since it stands for the empty key.
        let is_given =
            |(name, value): &(String, String)| !value.is_empty() || name.ends_with("_hex");
        Self(fields.filter(is_given).collect())
    }

    pub(super) fn from_json(body: Map<String, Value>) -> Result<Self> {
        let mut fields = Vec::new();
        for (name, value) in body {
            let values = match value {
                // Taking this one for false would act.
                Value::Null if name != "dry_run" => continue,
                Value::Array(ids) if name == "ids" => ids,
                one => vec![one],
            };
            for value in values {
                fields.push(match value {
                    Value::String(text) => (name.clone(), text),
                    Value::Number(_) | Value::Bool(_) => (name.clone(), value.to_string()),
                    _ => return Err(Problem::invalid(format!("{name:?} takes one plain value"))),
                });
            }
        }
        Ok(Self(fields))
    }

    pub(super) fn all(&self, name: &str) -> impl Iterator<Item = &String> {
        let named = self.0.iter().filter(move |(other, _)| other == name);
        named.map(|(_, value)| value)
    }

    pub(super) fn get(&self, name: &str) -> Option<String> {
        self.all(name).last().cloned()
    }

    /// Puts `value` in the place of any field of that name, and returns that.
    pub(super) fn set(&mut self, name: &str, value: Option<String>) -> Option<String> {
        let old = self.get(name);
        self.0.retain(|(other, _)| other != name);
        self.0.extend(value.map(|value| (name.to_owned(), value)));
        old
    }

    /// Those that `names` has, with spaces between. A key or an id may be in hex.
    pub(super) fn only(&self, names: &str) -> Self {
        let is_named = |(name, _): &&(String, String)| {
            (names.split(' ')).any(|one| one == name.trim_end_matches("_hex"))
        };
        Self(self.0.iter().filter(is_named).cloned().collect())
    }

    pub(super) fn encoded(&self) -> String {
        let mut text = form_urlencoded::Serializer::new(String::new());
        text.extend_pairs(&self.0).finish()
    }

    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_html_form::from_str(&self.encoded())
            .map_err(|error| Problem::invalid(format!("a parameter is wrong: {error}")))
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        let wrong = |_| Problem::invalid(format!("{name} must be true or false"));
        self.get(name)
            .map_or(Ok(false), |text| text.parse().map_err(wrong))
    }

    /// What someone who has pasted them may have meant: first as they are, and last without any
    /// spaces around them.
    pub(super) fn spellings(&self) -> Vec<Self> {
        let mut spellings = vec![self.clone()];
        for name in ["consumer", "topic", "error", "name", "id", "key"] {
            if let Some(text) = self.get(name).filter(|text| text.trim() != text) {
                let mut trimmed = spellings.clone();
                let text = Some(text.trim().to_owned()).filter(|text| !text.is_empty());
                (trimmed.iter_mut()).for_each(|fields| _ = fields.set(name, text.clone()));
                spellings.extend(trimmed);
            }
        }
        spellings
    }

    /// Of all the conditions that it has.
    pub(super) fn filter(&self, default_limit: u32) -> Result<Filter> {
        let bytes = |name| bytes(name, &self.get(name), &self.get(&format!("{name}_hex")));
        let number = |name| self.get(name).map(|text| text.trim().parse().unwrap_or(0));
        let (ids, seen) = (Vec::from_iter(self.all("ids")), self.all("seen"));
        let mut filter = Filter::default()
            .if_some(self.get("consumer"), Filter::consumer)
            .if_some(Some(ids).filter(|ids| !ids.is_empty()), Filter::ids)
            .if_some(bytes("id")?, Filter::id)
            .if_some(self.get("topic"), Filter::topic)
            .if_some(bytes("key")?, Filter::key)
            .if_some(self.get("error"), Filter::error)
            .if_some(self.get("cause"), Filter::cause)
            .if_some(self.get("name"), Filter::name_prefix)
            .if_some(time("since", &self.get("since"))?, Filter::since)
            .if_some(time("until", &self.get("until"))?, Filter::until)
            .overdue(self.flag("overdue")?)
            .discarded(self.flag("discarded")?)
            .all(self.flag("all")?)
            .limit(limit(number("limit"), default_limit)?)
            .if_some(number("page"), Filter::page);
        filter.seen = (self.get("seen")).map(|_| seen.flat_map(|seq| seq.parse()).collect());
        Ok(filter)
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
        (None, Some(hex)) => hex::decode(hex.trim()).map(Some).map_err(|_| {
            Problem::invalid(format!("{name}_hex needs two hex digits for each byte"))
        }),
        (text, None) => Ok(text.clone().map(String::into_bytes)),
    }
}

pub(super) fn time(name: &str, text: &Option<String>) -> Result<Option<std::time::SystemTime>> {
    let time = text.as_deref().map(parse_time).transpose();
    time.map_err(|advice| Problem::invalid(format!("for {name}, {advice}")))
}

/// How many to list.
pub(super) fn limit(given: Option<u32>, default: u32) -> Result<u32> {
    match given.unwrap_or(default) {
        limit @ 1..=1000 => Ok(limit),
        _ => Err(Problem::invalid("limit must be from 1 to 1000")),
    }
}
