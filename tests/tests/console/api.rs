//! The JSON API: it agrees with the command, and with its own OpenAPI document.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    rig::Rig,
    web::{Web, send},
};

/// Checks each answer against the document, and notes which operations have been called.
struct Api {
    web: Web,
    document: Value,
    called: BTreeSet<String>,
}

impl Api {
    async fn get(&mut self, path: &str) -> Result<Value> {
        let answer = self.web.get(&format!("api/{path}")).await?.json()?;
        self.validate("get", path, answer)
    }

    async fn post(&mut self, path: &str, body: Value) -> Result<Value> {
        let answer = self.web.post(&format!("api/{path}"), body).await?.json()?;
        self.validate("post", path, answer)
    }

    fn validate(&mut self, method: &str, path: &str, answer: Value) -> Result<Value> {
        let path = format!("/api/{}", path.split('?').next().unwrap_or_default());
        let described = &self.document["paths"][&path][method]["responses"]["200"]["content"]["application/json"];
        let mut schema = json!({ "allOf": [described["schema"]], "components": self.document["components"], "unevaluatedProperties": false });
        forbid_other_fields(&mut schema, false);
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        compiler
            .add_resource("urn:answer", schema)
            .map_err(|error| anyhow!("{error:#}"))?;
        let index = compiler
            .compile("urn:answer", &mut schemas)
            .map_err(|error| anyhow!("{path}: {error:#}"))?;
        schemas
            .validate(&answer, index)
            .map_err(|error| anyhow!("{path}: {error:#}\n{answer}"))?;
        assert_ne!(answer, json!([]), "{path} shows nothing to check");
        self.called.insert(path);
        Ok(answer)
    }
}

/// A part of an `allOf` does not know the other parts' fields.
fn forbid_other_fields(schema: &mut Value, is_part: bool) {
    match schema {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| forbid_other_fields(item, is_part)),
        Value::Object(fields) => {
            fields
                .iter_mut()
                .for_each(|(name, value)| forbid_other_fields(value, name == "allOf"));
            if fields.contains_key("$ref") && !is_part {
                fields.insert("unevaluatedProperties".to_owned(), json!(false));
            }
        }
        _ => {}
    }
}

/// Without what changes from one look to the next.
fn steady(value: Value) -> Value {
    let moves = |name: &str| {
        name.ends_with("seconds")
            || [
                "since",
                "reported_at",
                "not_searched",
                "oldest_transaction",
                "lag",
            ]
            .contains(&name)
    };
    match value {
        Value::Array(items) => items.into_iter().map(steady).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| {
                (
                    name.clone(),
                    if moves(&name) {
                        Value::Null
                    } else {
                        steady(value)
                    },
                )
            })
            .collect(),
        value => value,
    }
}

#[tokio::test]
async fn every_operation_answers_as_the_command_does_and_as_it_is_described() -> Result<()> {
    let rig = Rig::new().await?;
    let (billing, small, _relay) = (
        rig.billing().await?,
        rig.topic_limited_to(2000).await?,
        rig.leader("").await?,
    );
    rig.send(
        &billing,
        &[
            ("a", "1", ""),
            ("b", "2", "card 7 declined"),
            ("b", "3", ""),
            ("c", "4", "card 8 declined"),
        ],
    )
    .await?;
    rig.stage_too_large(&small, "big").await?;
    rig.schedule(&small, "pay/1").await?;
    rig.schedule(&small, "pay/2").await?;
    rig.add_gaps("ledger").await?;
    let console = rig.console("--allow-actions --actor script").await?;
    let web = Web::new(&console.url)?;
    let document = web.get("api/openapi.json").await?.json()?;
    let mut api = Api {
        web,
        document,
        called: BTreeSet::new(),
    };
    let (name, topic) = (&billing.name, &billing.topic);

    // A paused consumer's state stays as it is between the two looks.
    let paused = api.post("pause", json!({ "consumer": name })).await?;
    assert_eq!([&paused["changed"], &paused["settled"]], [true, true]);
    let event = api.get("failed").await?[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let message = api.get(&format!("failed?consumer={name}&key=b")).await?[0]["id"].clone();
    let reads = [
        ("status".to_owned(), "status".to_owned()),
        ("consumers?name=ledger".into(), "consumers ledger".into()),
        ("failed".into(), "failed list".into()),
        (
            format!("failed?consumer={name}&error=card+8"),
            format!("failed list --consumer {name} --error 8"),
        ),
        (
            format!("failed/causes?consumer={name}"),
            format!("failed list --by-cause --consumer {name}"),
        ),
        (
            format!("failed/show?id={event}&payloads=true"),
            format!("failed show {event}"),
        ),
        (
            format!("failed/show?consumer={name}&id={message}&payloads=true"),
            format!("failed show {message} --consumer {name}"),
        ),
        ("gaps".into(), "gaps list".into()),
        ("timers?name=pay/".into(), "timers list --name pay/".into()),
        (
            "timers/show?id=pay/1&payloads=true".into(),
            "timers show pay/1".into(),
        ),
        (
            format!("trace?topic={topic}&key=b&payloads=true"),
            format!("trace --topic {topic} --key b --payloads"),
        ),
        (
            format!("trace?topic={topic}&q=a/1"),
            format!("trace a/1 --topic {topic}"),
        ),
        ("history".into(), "history".into()),
    ];
    for (path, command) in reads {
        assert_eq!(
            steady(api.get(&path).await?),
            steady(rig.json(&command).await?),
            "{path}"
        );
    }
    assert_eq!(
        api.get(&format!("failed/behind?consumer={name}&id={message}"))
            .await?["first"][0]["id"],
        "b/3"
    );
    assert_eq!(
        api.get(&format!("failed/behind?id={event}")).await?["count"],
        1
    );
    // The shared Postgres does not sync, which fails one check and so the command.
    let mut command = rig.command("check --access inbox,outbox --json");
    let checked: Value = serde_json::from_slice(&command.output()?.stdout)?;
    assert_eq!(api.get("check?access=inbox&access=outbox").await?, checked);
    assert_eq!(api.get("samples").await?[0]["pending"], 2);
    assert_eq!(
        api.web.get("api/timers?limit=1").await?.headers["oncebox-more"],
        "true"
    );

    let key_a = json!({ "consumer": name, "topic": topic, "key": "a" });
    let dry = json!({ "consumer": name, "topic": topic, "key": "a", "dry_run": true });
    let forecast = rig
        .json(&format!(
            "reprocess --consumer {name} --topic {topic} --key a --dry-run"
        ))
        .await?;
    assert_eq!(api.post("reprocess", dry).await?, forecast);
    let rerun = api.post("reprocess", key_a.clone()).await?["id"]
        .as_str()
        .unwrap()
        .to_owned();
    api.post("reprocess/cancel", json!({ "consumer": name, "id": rerun }))
        .await?;
    assert_eq!(
        api.get(&format!("reprocess/show?consumer={name}&id={rerun}"))
            .await?["cancelled"],
        true
    );

    rig.mend().await?;
    let actions = [
        (
            "resume",
            json!({ "consumer": name }),
            json!({ "changed": true }),
        ),
        (
            "failed/discard",
            json!({ "consumer": name, "all": true, "dry_run": true }),
            json!({ "messages": 2 }),
        ),
        (
            "failed/retry",
            json!({ "consumer": name, "ids": [message] }),
            json!({ "messages": 1 }),
        ),
        (
            "failed/discard",
            json!({ "ids": [event], "reason": "too large" }),
            json!({ "events": 1, "topics": 0 }),
        ),
        (
            "timers/fire",
            json!({ "ids": ["pay/1"] }),
            json!({ "timers": 1, "missed": 0 }),
        ),
        (
            "timers/cancel",
            json!({ "topic": small }),
            json!({ "timers": 1, "missed": 0 }),
        ),
        (
            "gaps/ack",
            json!({ "ids": [1], "reason": "sent again" }),
            json!({ "gaps": 1 }),
        ),
        ("gaps/retry", json!({ "ids": [2] }), json!({ "gaps": 1 })),
        (
            "gaps/skip",
            json!({ "ids": [3], "reason": "no good copy" }),
            json!({ "gaps": 1 }),
        ),
    ];
    for (path, body, expected) in actions {
        let answer = api.post(path, body).await?;
        for (name, value) in expected.as_object().into_iter().flatten() {
            assert_eq!(&answer[name], value, "{path}: {answer}");
        }
    }
    assert_eq!(api.get("status").await?["held_keys"], 0);
    api.post("reprocess", key_a).await?;
    rig.until("(select count(*) from effects) = 4").await?;
    assert_eq!(
        [rig.effects("a").await?, rig.effects("b").await?],
        [["1", "1"], ["2", "3"]]
    );
    let published = rig.kafka.wait_for_records(&small, 2).await?;
    assert_eq!(
        published
            .iter()
            .map(|record| record.text())
            .collect::<BTreeSet<_>>(),
        ["after big", "pay/1"].map(String::from).into()
    );
    assert!(
        rig.history()
            .await?
            .contains(&"script: failed discard, 1, too large".to_owned())
    );
    let described = api.document["paths"].as_object().into_iter().flatten();
    assert_eq!(
        described
            .map(|(path, _)| path.clone())
            .collect::<BTreeSet<_>>(),
        api.called
    );
    Ok(())
}

#[tokio::test]
async fn a_repeat_under_one_key_gets_the_first_answer() -> Result<()> {
    let rig = Rig::new().await?;
    let console = rig.console("--allow-actions").await?;
    let web = Web::new(&console.url)?;
    let discard = |reason: &str| {
        let request = web
            .request(Method::POST, "api/failed/discard")
            .header("idempotency-key", "0195a3c2-7b1e-7c44-9d0a-3f5e8b6a1c27");
        send(request.json(&json!({ "consumer": "billing", "all": true, "reason": reason })))
    };
    for _ in 0..2 {
        rig.set_aside("billing", 3, "no").await?;
        assert_eq!(discard("test data").await?.json()?["messages"], 3);
    }
    discard("another request").await?.is(422, "give a new one");
    assert_eq!(rig.rows("oncebox.inbox_set_aside").await?, 3);
    Ok(())
}
