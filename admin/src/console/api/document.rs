//! Describes the actions and the conditions in the API's OpenAPI document, from the lists that the
//! console itself goes by.

use serde_json::{Map, Value, json};

use crate::{
    actions::action::Action,
    console::actions::order::{OFFERED, taken_by},
    failed, gaps, history, timers,
};

/// Each field's name, type and meaning.
#[rustfmt::skip]
const FIELDS: [(&str, &str, &str); 22] = [
    ("consumer", "string", "Only this consumer's. Without it, failures and a pause are the outbox's."),
    ("ids", "array", "As the list gives them. A timer's name will do too."),
    ("id", "string", "The message to run again, or the rerun to cancel."),
    ("id_hex", "string", "The same, for an id that is not text."),
    ("all", "boolean", "Everything. A list of gaps then has the acknowledged ones too."),
    ("topic", "string", "Only this topic."),
    ("key", "string", "Only this key."),
    ("key_hex", "string", "The same, for a key that is not text."),
    ("error", "string", "Only errors that contain this text."),
    ("cause", "string", "Only failures with exactly this cause."),
    ("name", "string", "Only names that start with this."),
    ("since", "string", "Only from this time on: an RFC 3339 time, a date, or an age such as 2h."),
    ("until", "string", "Only before this time."),
    ("overdue", "boolean", "Only those that have been due for more than five seconds."),
    ("discarded", "boolean", "What was discarded instead, newest first."),
    ("limit", "integer", "The most to list, up to 1000."),
    ("page", "integer", "Which page of that many, from 1."),
    ("new_ids", "boolean", "Give the handler new idempotency keys and event ids."),
    ("new_event_ids", "boolean", "Give its events new ids, under the same idempotency keys."),
    ("repeat_effects", "boolean", "Allow it for an at-most-once consumer."),
    ("dry_run", "boolean", "Count what is selected, and change nothing."),
    ("reason", "string", "Why, for the history."),
];

/// Adds to what the handlers' attributes describe.
pub(super) fn complete(document: &mut Value) {
    // A failure has only one of these parts.
    for part in ["MessageFacts", "Staged"] {
        document["components"]["schemas"][part]["required"] = json!([]);
    }
    let paths = &mut document["paths"];
    let of_failures = format!("{} page", failed::matching::CONDITIONS);
    let lists = [
        ("/api/failed", &*of_failures),
        ("/api/failed/causes", &of_failures),
        ("/api/gaps", gaps::calls::CONDITIONS),
        ("/api/timers", timers::calls::CONDITIONS),
        ("/api/history", history::CONDITIONS),
    ];
    for (path, conditions) in lists {
        let parameter = |(name, schema)| json!({ "name": name, "in": "query", "schema": schema });
        let fields = fields(&format!("{conditions} limit").replace("key ", "key key_hex "));
        paths[path]["get"]["parameters"] = fields.into_iter().map(parameter).collect();
    }
    for (action, name, path, summary) in OFFERED {
        let answers = match action {
            Action::Reprocess { .. } => ["Rerun", "RerunForecast"],
            _ => ["Outcome", "Plan"],
        };
        let body = json!({ "type": "object", "properties": fields(&taken_by(action)), "additionalProperties": false });
        let key = "A UUID of your choice. A repeat with the same one gets the first answer, and does nothing twice.";
        paths[format!("/api/{path}")]["post"] = json!({
            "operationId": name.replace('-', "_"),
            "summary": summary,
            "parameters": [{ "name": "Idempotency-Key", "in": "header", "description": key, "schema": { "type": "string", "format": "uuid" } }],
            "requestBody": { "required": true, "content": content(body) },
            "responses": { "200": {
                "description": format!("As `{} --json`. A dry run gives the second shape.", action.command()),
                "content": content(json!({ "oneOf": answers.map(reference) })),
            } },
        });
    }
    let paths = paths.as_object_mut().into_iter().flat_map(Map::values_mut);
    for operation in paths
        .filter_map(Value::as_object_mut)
        .flat_map(Map::values_mut)
    {
        let description = "The request was refused, or a server failed";
        operation["responses"]["default"] =
            json!({ "description": description, "content": content(reference("Problem")) });
    }
}

fn fields(names: &str) -> Map<String, Value> {
    let named = (FIELDS.iter()).filter(|(name, ..)| names.split(' ').any(|one| one == *name));
    let described = |&(name, kind, meaning): &(&str, &str, &str)| {
        let mut schema = json!({ "type": kind, "description": meaning });
        if kind == "array" {
            schema["items"] = json!({ "type": ["string", "integer"] });
        }
        (name.to_owned(), schema)
    };
    named.map(described).collect()
}

fn content(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}
