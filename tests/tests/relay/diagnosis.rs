//! `status`, `check` and `audit`.

use anyhow::Result;
use oncebox_harness::{NewRecord, Postgres, Process, Proxy, unique_name};
use serde_json::{Value, json};

use crate::rig::{BRISK, Rig};

#[tokio::test]
async fn status_shows_the_leader_the_backlog_holds_consumers_and_the_oldest_transaction()
-> Result<()> {
    let rig = Rig::new().await?;
    assert!(rig.oncebox("status").await?.starts_with("All is well."));
    let (topic, missing) = (rig.kafka.topic(1).await?, rig.kafka.topic_name());
    rig.stage(&missing, 0..7).await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'k', 'v', partition => 4) from generate_series(1, 3)"
    ))
    .await?;
    rig.sql(
        "insert into oncebox.inbox_set_aside (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, headers)
        select 'billing', n::text::bytea, 'k', true, case n when 1 then 'failed' else 'waiting' end, 1, 't', 0, n, ''
        from generate_series(1, 3) n",
    )
    .await?;
    let idler = rig.database.connect().await?;
    idler
        .batch_execute("set application_name = idler; begin; select pg_current_xact_id()")
        .await?;
    let relay = rig.relay("")?;
    rig.until("exists (select from oncebox.outbox_held_topic) and exists (select from oncebox.outbox_held_event)").await?;
    rig.oncebox("pause").await?;

    let status = rig.json("status").await?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    assert!(
        text(&status["leader"]).contains(&format!("pid {}", relay.pid())),
        "{status}"
    );
    assert!(
        status["paused_seconds"].is_number() && status["pending"][0]["oldest_seconds"].is_number()
    );
    assert_eq!(
        (
            &status["pending"][0]["topic"],
            &status["pending"][0]["events"]
        ),
        (&json!(missing), &json!(7))
    );
    assert!(text(&status["pending"][0]["held"]).contains("does not exist"));
    assert_eq!(
        (&status["pending"][1]["events"], &status["held_keys"]),
        (&json!(3), &json!(1))
    );
    let consumers = status["consumer_states"].as_array().unwrap().iter();
    let counts = consumers.map(|one| json!([one["name"], one["set_aside"], one["waiting"]]));
    assert_eq!(Vec::from_iter(counts), [json!(["billing", 1, 2])]);
    assert!(text(&status["oldest_transaction"]["who"]).contains("idler"));

    let watcher = Process::spawn("status", rig.command("status --watch"))?.quiet();
    watcher
        .wait_for_log("failed list --consumer billing")
        .await?;
    assert!(
        ["hold up 1 key", "$ oncebox resume"]
            .iter()
            .all(|part| watcher.log().contains(part))
    );
    relay.terminate().await?;
    watcher.wait_for_log("No relay is running").await
}

#[tokio::test]
async fn status_estimates_a_large_backlog_and_says_so() -> Result<()> {
    let rig = Rig::new().await?;
    rig.sql(
        "insert into oncebox.outbox (id, topic, payload)
        select gen_random_uuid(), case when n <= 10 then 'few' else 'many' end, repeat('x', 100)::bytea
        from generate_series(1, 300000) n",
    )
    .await?;
    let pending = &rig.json("status").await?["pending"];
    assert_eq!(
        (
            &pending[0]["estimated"],
            &pending[1]["estimated"],
            &pending[1]["events"]
        ),
        (&json!(true), &json!(false), &json!(10))
    );
    assert!(
        pending[0]["events"]
            .as_i64()
            .is_some_and(|events| (260_000..340_000).contains(&events)),
        "{pending}"
    );
    Ok(())
}

#[tokio::test]
async fn check_passes_a_sound_set_up_without_disturbing_its_leader() -> Result<()> {
    let postgres = Postgres::builder().setting("fsync", "on").start().await?;
    let rig = Rig::on_postgres(&postgres).await?;
    let topic = rig.kafka.topic(1).await?;
    let check = format!("check --access relay,outbox,inbox,operator --topic {topic}");
    assert!(
        rig.oncebox(&check)
            .await?
            .contains("the relay will create oncebox-")
    );

    let relay = Process::spawn(
        "relay",
        rig.command("relay").env("RUST_LOG", "oncebox_relay=debug"),
    )?;
    rig.stage(&topic, 0..5).await?;
    rig.expect_once(&topic, 5).await?;
    let report = rig.json(&check).await?;
    let lines = report.as_array().unwrap();
    // One broker cannot keep a second replica.
    let is_expected = |line: &Value| {
        line["verdict"] == "ok" || line["verdict"] == "warn" && line["check"] == "replicas"
    };
    assert!(
        lines.len() >= 11 && lines.iter().all(is_expected),
        "{report}"
    );
    rig.stage(&topic, 5..10).await?;
    rig.expect_once(&topic, 10).await?;
    assert!(
        !relay.log().contains("fenced") && !relay.log().contains("outdated"),
        "{}",
        relay.log()
    );

    postgres.set("fsync", "off").await?;
    assert!(rig.fails(3, &check).await?.contains("set fsync = on"));
    Ok(())
}

#[tokio::test]
async fn check_names_the_fix_for_each_fault() -> Result<()> {
    let rig = Rig::new().await?;
    let expect = async |flags: &str, fix: &str| {
        let output = rig.fails(3, &format!("check --timeout 2s {flags}")).await?;
        assert!(
            output
                .lines()
                .any(|line| line.starts_with("FAIL") && line.contains(fix)),
            "{output}"
        );
        anyhow::Ok(())
    };
    let dead_end = Proxy::to(oncebox_harness::free_port()?)?;
    dead_end.refuse();
    expect(
        &format!(
            "--access outbox --database-url {}",
            rig.database.via(dead_end.port()).url()
        ),
        "connection",
    )
    .await?;
    expect(
        &format!("--brokers {}", dead_end.address()),
        "start Kafka, or correct --brokers",
    )
    .await?;
    expect(
        "--access outbox --schema absent",
        "run `oncebox migrate --schema absent`",
    )
    .await?;
    let typo = rig.kafka.topic_name();
    rig.stage(&typo, 0..1).await?;
    expect("", &format!("{typo}: the topic does not exist")).await?;

    let role = unique_name("service");
    rig.sql(&format!("create role {role} login password 'p'"))
        .await?;
    let as_service = format!(
        "--access outbox,inbox --database-url {}",
        rig.database.as_user(&role, "p").url()
    );
    expect(&as_service, "usage on schema oncebox").await?;
    rig.sql(
        &rig.oncebox(&format!("sql --grants --access outbox,inbox --role {role}"))
            .await?,
    )
    .await?;
    let grants = async || {
        anyhow::Ok(Process::spawn("check", rig.command(&format!("check {as_service}")))?.quiet())
    };
    let check = grants().await?;
    check.wait().await?;
    assert_eq!(
        check
            .log()
            .lines()
            .filter(|line| line.starts_with("ok    grants"))
            .count(),
        2,
        "{}",
        check.log()
    );
    rig.sql(&format!("revoke insert on oncebox.outbox from {role}"))
        .await?;
    expect(&as_service, &format!("lacks insert on outbox: as the schema's owner, run what `oncebox sql --grants --access outbox --role {role}`")).await?;
    expect(
        &format!("--access operator --role {role}"),
        "update on relay_lease",
    )
    .await
}

#[tokio::test]
async fn audit_finds_duplicated_missing_and_reordered_events() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(3).await?;
    let audit = format!("audit --topic {topic}");
    rig.stage(&topic, 0..300).await?;
    let flags = format!("{BRISK} --keep-published 1h --batch-events 100");
    // Leaves an aborted copy of a batch, which is no duplicate.
    rig.struck_relay("SIGKILL:marked:2", &flags).await?;
    let _relay = rig.relay(&flags)?;
    let records = rig.published(&topic, 300).await?;
    rig.kafka.produce(&topic, [NewRecord::new("no id")]).await?;
    let clean = rig.json(&audit).await?;
    assert_eq!(
        [
            &clean["records"],
            &clean["without_id"],
            &clean["kept_events"]
        ],
        [301, 1, 300]
    );

    let (twice, lost) = (records[0].id().unwrap(), uuid::Uuid::new_v4());
    rig.kafka
        .produce(
            &topic,
            [NewRecord::new("again")
                .id(twice)
                .partition(records[0].partition)],
        )
        .await?;
    let moved: String = rig
        .value(&format!(
            "with first as (delete from oncebox.outbox_published where payload = '7' returning *),
            kept as (
                insert into oncebox.outbox_published (staged_at, id, topic, key)
                select staged_at, id, topic, key from first union all select now(), '{lost}', '{topic}', 'k')
            select id::text from first"
        ))
        .await?;
    let output = rig.fails(3, &format!("{audit} --json")).await?;
    let report: Value = serde_json::from_str(output.lines().next().unwrap_or_default())?;
    for (finding, id) in [
        ("duplicated", twice),
        ("missing", &lost.to_string()),
        ("reordered", &moved),
    ] {
        assert_eq!(report[finding], json!({ "count": 1, "sample": [id] }));
    }
    assert!(
        rig.fails(1, "audit --topic absent")
            .await?
            .contains("there is no topic")
    );
    Ok(())
}
