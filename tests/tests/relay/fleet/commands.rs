//! `migrate`, `status`, `check` and the console on a whole file, and the other commands on one entry.

use anyhow::{Context, Result};
use oncebox_harness::{Process, free_port};
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::{List, Tenant, entry};
use crate::rig::Rig;

/// `a-new` is not migrated, `b-gone` cannot be reached, and `c-paused` is in a schema of its own.
async fn scene() -> Result<(List, Tenant)> {
    let tenant = Tenant::with(Rig::unmigrated().await?).await?;
    let url = tenant.rig.database.url();
    let gone = format!("postgres://relay:hunter2@127.0.0.1:{}/gone", free_port()?);
    let list = List::of([
        entry("a-new", &url),
        entry("b-gone", &gone),
        entry("c-paused", &url) + "schema = 'other'\n",
    ])?;
    let report = tenant
        .rig
        .fails(1, &format!("migrate {}", list.flag()))
        .await?;
    let starts: Vec<_> = report
        .lines()
        .map(|line| line.split(':').next().unwrap_or_default())
        .collect();
    assert_eq!(
        starts,
        ["FAIL  b-gone", "ok    a-new", "ok    c-paused", "error"],
        "{report}"
    );
    assert!(!report.contains("hunter2"));
    tenant
        .rig
        .oncebox(&format!("pause {} --outbox c-paused", list.flag()))
        .await?;
    // As if a relay led it.
    tenant.rig.sql("update oncebox.relay_lease set holder_label = 'here', expires_at = now() + interval '1 h'").await?;
    Ok((list, tenant))
}

fn states(fleet: &Value) -> Vec<Value> {
    let outboxes = fleet["outboxes"].as_array().into_iter().flatten();
    outboxes
        .map(|outbox| json!([outbox["name"], outbox["state"]]))
        .collect()
}

fn worst_first() -> Vec<Value> {
    vec![
        json!(["b-gone", "failing"]),
        json!(["c-paused", "warning"]),
        json!(["a-new", "ok"]),
    ]
}

#[tokio::test]
async fn the_commands_go_on_past_a_bad_outbox_and_show_it_first() -> Result<()> {
    let (list, Tenant { rig, .. }) = scene().await?;
    let flag = list.flag();
    assert_eq!(
        states(&rig.json(&format!("status {flag}")).await?),
        worst_first()
    );
    let text = rig.oncebox(&format!("status {flag}")).await?;
    assert!(
        text.contains("1 failing, 1 with a warning, 1 ok") && text.contains("cannot connect"),
        "{text}"
    );
    assert!(
        rig.json(&format!("status {flag} --outbox c-paused"))
            .await?["paused_seconds"]
            .is_number()
    );

    let report = rig.fails(3, &format!("check {flag}")).await?;
    assert!(
        report.contains("b-gone:\n  FAIL  connection")
            && report.contains("publishing is paused")
            && report.contains("oncebox status --schema other"),
        "{report}"
    );
    assert!(
        !report.contains("FAIL  fleet")
            && !rig
                .kafka
                .topic_exists(&format!("oncebox.fleet.{}", list.fleet))
                .await?
    );
    rig.kafka
        .create_topic(&format!("oncebox.fleet.{}", list.fleet), 3, &[])
        .await?;
    assert!(
        rig.fails(3, &format!("check {flag}"))
            .await?
            .contains("has 3 partitions, and needs 64")
    );

    rig.oncebox(&format!("resume {flag} --outbox c-paused"))
        .await?;
    let text = rig.oncebox(&format!("status {flag}")).await?;
    assert!(
        text.contains("c-paused") && !text.contains("--schema"),
        "{text}"
    );

    for (arguments, advice) in [
        (format!("pause {flag}"), "add --outbox NAME"),
        (
            format!("pause {flag} --outbox nobody"),
            "has no outbox of that name",
        ),
        ("pause --outbox a-new".to_owned(), "needs --outboxes"),
        (
            format!("migrate {flag} --database-url postgres://127.0.0.1:1/other"),
            "cannot be given beside --outboxes",
        ),
        (
            format!("--database-url-file url.txt pause {flag} --outbox a-new"),
            "cannot be given beside --outboxes",
        ),
        (format!("relay {flag} --name one"), "remove --name"),
        (format!("relay {flag} --producers 0"), "between 1 and"),
    ] {
        assert!(
            rig.fails(2, &arguments).await?.contains(advice),
            "{arguments}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_console_lists_the_outboxes_and_guards_each_ones_pages() -> Result<()> {
    let (list, Tenant { rig, .. }) = scene().await?;
    let secret = list.folder.path().join("secret");
    std::fs::write(&secret, "a-secret-of-some-length")?;
    let flags = format!(
        "console {} --listen 127.0.0.1:0 --allow-actions --secret-file {}",
        list.flag(),
        secret.display()
    );
    let console = Process::spawn("console", rig.command(&flags))?;
    console.wait_for_log("The console is at ").await?;
    let log = console.log();
    let root = log
        .split_whitespace()
        .find(|word| word.starts_with("http://"))
        .context("no address")?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    let send = async |request: reqwest::RequestBuilder| {
        let answer = request
            .basic_auth("ann", Some("a-secret-of-some-length"))
            .send()
            .await?;
        anyhow::Ok((answer.status(), answer.text().await?))
    };
    let get = async |page: &str| send(client.get(format!("{root}{page}"))).await;

    assert_eq!(
        states(&serde_json::from_str(&get("api/outboxes").await?.1)?),
        worst_first()
    );
    let (_, page) = get("?name=c-").await?;
    assert!(
        page.contains("href=\"outbox/c-paused/overview\"") && !page.contains("a-new"),
        "{page}"
    );
    let (status, page) = get("outbox/c-paused").await?;
    assert!(
        status.is_success() && page.contains("href=\"../../\""),
        "{page}"
    );
    assert_eq!(
        get("outbox/nobody/overview").await?.0,
        StatusCode::NOT_FOUND
    );
    assert_eq!(
        get("outbox/b-gone/api/status").await?.0,
        StatusCode::SERVICE_UNAVAILABLE
    );

    for (page, expected) in [
        ("", 401),
        ("outbox/a-new/overview", 401),
        ("outbox/nobody/overview", 401),
        ("outbox/nobody/assets/console.css", 200),
    ] {
        assert_eq!(
            client.get(format!("{root}{page}")).send().await?.status(),
            expected,
            "{page}"
        );
    }
    let resume = || {
        client
            .post(format!("{root}outbox/c-paused/api/resume"))
            .json(&json!({}))
    };
    assert_eq!(
        send(resume().header("sec-fetch-site", "cross-site"))
            .await?
            .0,
        StatusCode::FORBIDDEN
    );
    assert_eq!(send(resume()).await?.0, StatusCode::OK);
    rig.until("paused_at is null from other.relay_lease").await
}
