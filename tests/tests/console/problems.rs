//! What the command and the pages say is wrong, and what they do not know.

use anyhow::Result;
use oncebox_harness::{Process, eventually, free_port, unique_name};
use regex::Regex;
use serde_json::{Value, json};

use crate::{
    rig::{BRISK, Rig},
    web::Web,
};

/// Its ages read the same for half an hour.
const LONG_AGO: &str = "now() - interval '50 h 30 min'";

fn groups(pattern: &str, text: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let found = pattern.captures_iter(text);
    let plain = |text: &str| text.replace("<code>", "`").replace("</code>", "`");
    found.map(|found| plain(&found[1])).collect()
}

#[tokio::test]
async fn the_command_and_the_overview_name_the_same_problems() -> Result<()> {
    let rig = Rig::new().await?;
    rig.set_aside("billing", 2, "no").await?;
    rig.sql(&format!(
        "update oncebox.relay_lease set holder_label = 'here', expires_at = now() + interval '1 h';
        insert into oncebox.outbox (id, topic, key, staged_at)
        select gen_random_uuid(), topic, 'k', {LONG_AGO} from unnest('{{refused, slow, missing}}'::text[]) topic;
        insert into oncebox.outbox_held_event (seq, id, topic, key, error)
        select seq, id, topic, key, 'too large' from oncebox.outbox where topic = 'refused';
        insert into oncebox.outbox_held_topic (topic, error) values ('missing', 'it does not exist');
        insert into oncebox.outbox_timer (due_at, scheduled_at, id, topic) values ({LONG_AGO}, {LONG_AGO}, gen_random_uuid(), 't')"
    ))
    .await?;
    let console = rig.console("").await?;
    let web = Web::new(&console.url)?;
    let overview = web.get("overview").await?;
    overview.is(200, "has waited 2days 2h");

    let verdict = &groups(r#"(?s)class="verdict(.*?)</section>"#, &overview.text)[0];
    let shown = groups(
        r#"(?:<h1>|</svg><a href="[^"]*">)(.*?)</(?:h1|a)>"#,
        verdict,
    );
    let printed = rig.oncebox("status").await?;
    assert_eq!(groups(r"(?m)^(?:failing|warning) +(.*)", &printed), shown);
    let problems = rig.json("status").await?["problems"].take();
    let sentences = problems.as_array().into_iter().flatten();
    assert_eq!(
        Value::from_iter(sentences.map(|one| one["sentence"].clone())),
        json!(shown)
    );
    assert_eq!(
        groups(r"\$ oncebox (.*)", &printed),
        [
            "failed list",
            "consumers billing",
            "failed list",
            "status --watch",
            "timers list --overdue",
            "failed list --consumer billing"
        ]
    );
    Ok(())
}

#[tokio::test]
async fn a_relay_that_dies_while_it_fails_is_missed() -> Result<()> {
    let rig = Rig::new().await?;
    rig.stage("orders", 0..1).await?;
    let mut command = rig.command(&format!("relay {BRISK}"));
    command.env("KAFKA_BROKERS", format!("127.0.0.1:{}", free_port()?));
    let relay = Process::spawn("relay", command)?;
    rig.until("problem is not null from oncebox.relay_lease")
        .await?;
    relay.kill().await?;
    // As between two tries of a relay that lives.
    rig.sql("update oncebox.relay_lease set holder = null, expires_at = null")
        .await?;
    let text = rig.oncebox("status").await?;
    assert!(
        text.contains("The relay cannot publish") && !text.contains("No relay"),
        "{text}"
    );

    rig.sql("update oncebox.relay_lease set tried_at = tried_at - interval '1 min'")
        .await?;
    let text = rig.oncebox("status").await?;
    assert!(
        text.contains("No relay is running") && !text.contains("The relay cannot"),
        "{text}"
    );
    Ok(())
}

#[tokio::test]
async fn a_pause_shows_who_asked_and_why_to_a_role_that_may_read_that() -> Result<()> {
    let (rig, role) = (Rig::new().await?, unique_name("reader"));
    rig.set_aside("billing", 1, "no").await?;
    let console = rig.console("--allow-actions --actor ada").await?;
    let web = Web::new(&console.url)?;
    for (action, body) in [
        ("pause", json!({ "reason": "over already" })),
        ("resume", json!({})),
        (
            "pause",
            json!({ "consumer": "billing", "reason": "a <b>bug" }),
        ),
        ("pause", json!({ "reason": "an upgrade" })),
        ("pause", json!({ "reason": "changes nothing" })),
    ] {
        web.post(&format!("api/{action}"), body).await?.json()?;
    }
    for (page, note) in [
        ("overview", "an upgrade"),
        ("outbox", "an upgrade"),
        ("consumer?name=billing", "a &lt;b&gt;bug"),
    ] {
        let text = web.get(page).await?.text;
        let before_resume = r#">([^<]*)</bdi><form[^>]*><button>Resume"#;
        assert_eq!(
            groups(before_resume, &text),
            [format!("paused by ada: {note}")]
        );
    }
    assert!(
        rig.oncebox("status")
            .await?
            .contains("paused by ada: an upgrade")
    );
    assert!(
        rig.oncebox("consumers")
            .await?
            .contains("paused by ada: a <b>bug")
    );
    let notes = |status: Value| {
        let both = [&status, &status["consumer_states"][0]];
        json!(both.map(|one| [&one["paused_by"], &one["pause_reason"]]))
    };
    assert_eq!(
        notes(rig.json("status").await?),
        json!([["ada", "an upgrade"], ["ada", "a <b>bug"]])
    );

    let grants = format!("sql --grants --access operator --role {role}");
    let grants = rig.oncebox(&grants).await?;
    rig.sql(&format!(
        "create role {role} login; {grants}; revoke select on oncebox.operator_history from {role}"
    ))
    .await?;
    let url = rig.database.as_user(&role, "p").url();
    let status = rig.json(&format!("status --database-url {url}")).await?;
    assert_eq!(notes(status), json!([[null, null], [null, null]]));
    Ok(())
}

#[tokio::test]
async fn a_sum_of_lags_is_unknown_if_a_part_is() -> Result<()> {
    let rig = Rig::new().await?;
    let report = async |consumer: &str, instance: u8, partitions: &str, lag: &str| {
        rig.sql(&format!(
            "select oncebox.inbox_report('{consumer}', md5('{instance}')::uuid, 'host', '1', '{{t}}', 'default', null, 1, false,
                '{{{partitions}}}', {lag}, 9000, 'flowing', 0, null)"
        ))
        .await
    };
    let billing = async || {
        let one = rig.json("consumers billing").await?[0].take();
        anyhow::Ok(json!([
            one["lag"],
            one["oldest_seconds"],
            one["instances"][1]["lag"]
        ]))
    };
    report("billing", 1, "t:0", "5").await?;
    report("billing", 2, "t:1", "7").await?;
    report("ledger", 3, "t:0,t:1", "100").await?;
    report("renamed", 4, "t:0", "1").await?;
    rig.sql("update oncebox.inbox_instance set reported_at = now() - interval '2 h' where lag = 1")
        .await?;
    assert_eq!(billing().await?, json!([12, 9.0, 7]));
    let console = rig.console("").await?;
    let web = Web::new(&console.url)?;
    web.get("overview")
        .await?
        .is(200, "<strong>112</strong> offsets to go");

    // Its partition is nobody's yet.
    rig.sql(
        "update oncebox.inbox_instance set reported_at = now() - interval '30 s' where lag = 7",
    )
    .await?;
    assert_eq!(billing().await?, json!([null, null, null]));
    report("billing", 1, "t:0,t:1", "12").await?;
    assert_eq!(billing().await?, json!([12, 9.0, null]));
    report("billing", 2, "", "null").await?;
    assert_eq!(billing().await?, json!([null, null, null]));

    eventually("the last sample does not know", || async {
        let samples = web.get("api/samples").await?.json()?;
        let last = samples.as_array().and_then(|all| all.last());
        Ok(last.is_some_and(|last| last["lag"].is_null()))
    })
    .await?;
    let overview = web.get("overview").await?;
    for text in [
        "unknown</strong> offsets to go",
        "unknown</strong> message",
        "lag unknown",
        "billing has an unknown lag",
    ] {
        overview.is(200, text);
    }
    Ok(())
}
