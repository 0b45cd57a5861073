//! What the console refuses.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use crate::{
    rig::Rig,
    web::{Web, send},
};

const PAUSED: &str = "oncebox.relay_lease where paused_at is not null";

#[tokio::test]
async fn without_the_flag_no_action_is_offered_or_taken() -> Result<()> {
    let rig = Rig::new().await?;
    rig.set_aside("billing", 1, "no").await?;
    let console = rig.console("").await?;
    let web = Web::new(&console.url)?;
    for page in [
        "",
        "outbox",
        "consumer?name=billing",
        "failures",
        "failure?consumer=billing&id=1",
    ] {
        let answer = web.get(page).await?;
        answer.is(200, "read-only");
        assert!(!answer.text.contains("<button>"), "{page}");
    }
    let document = web.get("api/openapi.json").await?.json()?;
    let paths = document["paths"].as_object().into_iter().flatten();
    let actions: Vec<_> = paths.filter(|(_, path)| path["post"].is_object()).collect();
    assert_eq!(actions.len(), 11);
    for (path, _) in actions {
        web.post(&path[1..], json!({}))
            .await?
            .is(403, "--allow-actions");
    }
    send(web.form("count?do=pause", ""))
        .await?
        .is(403, "--allow-actions");
    assert_eq!(rig.rows("oncebox.operator_history").await?, 0);
    Ok(())
}

#[tokio::test]
async fn another_site_cannot_act() -> Result<()> {
    let rig = Rig::new().await?;
    let console = rig.console("--allow-actions").await?;
    let web = Web::new(&console.url)?;
    let own = web.root.trim_end_matches('/');
    let counted = web.count("do=pause", "Pause publishing?").await?;
    let foreign: [&[(&str, &str)]; 6] = [
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site"), ("origin", own)],
        &[("origin", "http://other.invalid")],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", &format!("{own}.other.invalid"))],
        &[("origin", "null")],
    ];
    for headers in foreign {
        for path in ["api/pause", "count?do=pause", &counted] {
            let request = web.request(Method::POST, path).json(&json!({}));
            let request = headers.iter().fold(request, |request, (name, value)| {
                request.header(*name, *value)
            });
            send(request).await?.is(403, "did not come from");
        }
    }
    // A browser that is too old to name the origin can still send a form, though no JSON.
    send(web.request(Method::POST, &counted))
        .await?
        .is(403, "did not come from");
    let plain = web
        .request(Method::POST, "api/pause")
        .header("content-type", "text/plain");
    send(plain.body("{}")).await?.is(415, "application/json");
    let preflight = web
        .request(Method::OPTIONS, "api/pause")
        .header("origin", "http://other.invalid");
    assert!(
        !send(preflight)
            .await?
            .headers
            .contains_key("access-control-allow-origin")
    );
    assert_eq!(web.get("api/pause").await?.status, 405);
    assert_eq!(web.get("count?do=pause").await?.status, 405);
    assert_eq!(
        (rig.rows(PAUSED).await?, rig.history().await?.len()),
        (0, 0)
    );

    send(web.request(Method::POST, &counted).header("origin", own)).await?;
    rig.until(&format!("exists (select from {PAUSED})")).await
}

#[tokio::test]
async fn an_unknown_host_is_refused_and_every_answer_has_the_policy() -> Result<()> {
    let rig = Rig::new().await?;
    let console = rig
        .console("--host Ops.example.com --user-header x-user --trusted-proxy 127.0.0.1")
        .await?;
    let web = Web::new(&console.url)?;
    let hosts = [
        ("localhost:8080", true),
        ("[::1]", true),
        ("ops.example.com:443", true),
        ("other.invalid", false),
        ("localhost.other.invalid", false),
        ("192.0.2.1", false),
        ("", false),
    ];
    for (host, is_known) in hosts {
        for (path, status) in [
            ("overview", 200),
            ("api/status", 200),
            ("assets/console.js", 200),
            ("a/b", 404),
            ("history?since=x", 400),
        ] {
            let answer = send(
                web.request(Method::GET, path)
                    .header("host", host)
                    .header("x-user", "on-call"),
            )
            .await?;
            match is_known {
                true => answer.is(status, ""),
                false => answer.is(403, "--host"),
            }
            let policy = answer.headers["content-security-policy"].to_str()?;
            assert!(
                policy.starts_with("default-src 'none'") && !policy.contains("unsafe"),
                "{policy}"
            );
            assert!(policy.contains("frame-ancestors 'none'"), "{policy}");
        }
    }
    let complaint = rig
        .fails(2, "console --host https://ops.example.com")
        .await?;
    assert!(complaint.contains("--host"), "{complaint}");
    Ok(())
}

#[tokio::test]
async fn a_payload_or_a_header_is_sent_only_on_request_and_never_if_they_are_off() -> Result<()> {
    let rig = Rig::new().await?;
    rig.set_aside("billing", 1, "no").await?;
    rig.sql("select oncebox.schedule('later', 'k', 'the payload', now() + interval '1 day', name => 'pay')").await?;
    rig.sql(r#"update oncebox.outbox_timer set headers = oncebox.encode_headers('{"authorization": "s3cret"}');
        update oncebox.inbox_set_aside set headers = (select headers from oncebox.outbox_timer)"#).await?;
    let (open, closed) = (rig.console("").await?, rig.console("--no-payloads").await?);
    let views = [
        ("failure?consumer=billing&id=1", "payload=text"),
        ("timer?id=pay", "payload=json"),
        ("trace?topic=later&key=k", "payloads=true"),
        ("api/failed/show?consumer=billing&id=1", "payloads=true"),
        ("api/timers/show?id=pay", "payloads=true"),
        ("api/trace?topic=later&key=k", "payloads=true"),
    ];
    let (open, closed) = (Web::new(&open.url)?, Web::new(&closed.url)?);
    let has_payload =
        |text: &str| text.contains(">the payload<") || text.contains("\"the payload\"");
    for (path, asking) in views {
        for answer in [open.get(path).await?, closed.get(path).await?] {
            assert!(
                answer.status == 200
                    && !has_payload(&answer.text)
                    && !answer.text.contains("s3cret"),
                "{answer:?}"
            );
        }
        let shown = open.get(&format!("{path}&{asking}")).await?.text;
        assert!(has_payload(&shown) && shown.contains("s3cret"), "{path}");
        closed
            .get(&format!("{path}&{asking}"))
            .await?
            .is(403, "turned off");
    }
    Ok(())
}

#[tokio::test]
async fn bad_input_is_named_and_changes_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    rig.set_aside("billing", 2, "no").await?;
    let console = rig.console("--allow-actions").await?;
    let web = Web::new(&console.url)?;
    let reads = [
        ("failures?consumer=biling", 404, "the consumers are billing"),
        (
            "api/failed?consumer=biling",
            404,
            "the consumers are billing",
        ),
        ("consumer?name=biling", 404, "the consumers are billing"),
        ("api/failed?since=yesterday", 400, "such as 2h"),
        ("api/failed?limit=100000", 400, "from 1 to 1000"),
        ("api/failed?key_hex=xyz", 400, "two hex digits"),
        ("api/failed?error=%00", 400, "0x00"),
        ("api/failed?page=4294967295&consumer=billing", 200, "[]"),
        ("api/trace?key=k", 400, "with its topic"),
        ("failure?id=1", 400, "UUID"),
        (
            "failure?id=9&consumer=billing",
            404,
            "o failed message has the id 9",
        ),
        (
            "action?id=0195a3c2-7b1e-7c44-9d0a-3f5e8b6a1c27",
            404,
            "history",
        ),
    ];
    for (path, status, text) in reads {
        web.get(path).await?.is(status, text);
    }
    let discards = [
        (json!({ "all": true, "reason": " " }), 400, "needs a reason"),
        (json!({}), 400, "nothing is selected"),
        (
            json!({ "topic": "payments", "eror": "timeout" }),
            422,
            "is not taken here",
        ),
        (json!({ "all": true, "dry_run": null }), 400, "dry_run"),
        (json!({ "error": "" }), 400, "empty text"),
        (json!({ "ids": [1], "all": true }), 400, "only one of"),
        (json!({ "ids": [1, 9] }), 404, "the id 9"),
        (json!({ "ids": vec![1; 100_000] }), 413, "limit"),
    ];
    for (mut body, status, text) in discards {
        body["consumer"] = json!("billing");
        body["reason"] = body.get("reason").cloned().unwrap_or(json!("a test"));
        web.post("api/failed/discard", body).await?.is(status, text);
    }
    let every_name = web.post("api/timers/cancel", json!({ "name": "" }));
    every_name.await?.is(400, "empty text");
    let counted = web
        .count(
            "do=discard&consumer=billing&all=true",
            "Discard 2 messages?",
        )
        .await?;
    send(web.form(&counted, "reason=+"))
        .await?
        .is(400, "needs a reason");
    assert_eq!(
        (
            rig.rows("oncebox.inbox_set_aside").await?,
            rig.history().await?.len()
        ),
        (2, 0)
    );
    Ok(())
}
