//! `oncebox trace`.

use anyhow::Result;
use oncebox_harness::{NewRecord, Process, run, unique_name};
use oncebox_inbox::{Consumer, IdSource, Inbox};
use oncebox_outbox::{Cause, Event, Outbox};
use rdkafka::consumer::Consumer as _;
use serde_json::{Value, json};

use crate::world::{Running, World, numbered, record};

fn column(trace: &Value, name: &str) -> Value {
    let events = trace["events"].as_array().into_iter().flatten();
    events.map(|event| event[name].clone()).collect()
}

fn left_out(trace: &Value, text: &str) -> bool {
    trace["not_searched"].to_string().contains(text)
}

#[tokio::test]
async fn an_event_is_found_wherever_it_is_in_the_outbox() -> Result<()> {
    let world = World::new(1).await?;
    world
        .kafka
        .alter_topic(&world.topic, "max.message.bytes", "1000")
        .await?;
    let topic = &world.topic;
    let stage = async |payload: &str| {
        // A trace orders by time, and Kafka's has only milliseconds.
        let stage = format!("select oncebox.stage('{topic}', 'k', {payload}), pg_sleep(0.002)");
        world.db.execute(&stage).await
    };
    let large = "(select string_agg(sha256(i::text::bytea), '') from generate_series(1, 200) i)";
    let timer =
        format!("select oncebox.schedule('{topic}', 'k', 'later', now() + '1 day', name => 'n')");
    world.db.execute(&timer).await?;
    for payload in ["'first'", large, "'third'"] {
        stage(payload).await?;
    }
    let key = "--topic TOPIC --key k";
    assert_eq!(
        world.fates(key).await?,
        ["pending", "pending", "pending", "scheduled"]
    );

    let _relay = Process::spawn("relay", world.command("relay"))?;
    world.db.wait_for(1, "oncebox.outbox_held_event").await?;
    world.kafka.wait_for_records(topic, 1).await?;
    world
        .db
        .wait_for(
            1,
            "(select from oncebox.outbox having count(*) = 2) as left_over",
        )
        .await?;
    assert_eq!(world.fates(key).await?, ["", "held", "held", "scheduled"]);
    world
        .oncebox("failed discard --key k --reason too+large")
        .await?;
    let records = world.kafka.wait_for_records(topic, 2).await?;

    let trace = world.json(&format!("trace {key}")).await?;
    let (first, discarded) = (&trace["events"][0], &trace["events"][1]["steps"][0]);
    let step = &first["steps"][0];
    assert_eq!(
        json!([step["place"], step["partition"], step["offset"]]),
        json!(["kafka", 0, records[0].offset])
    );
    assert!(discarded["state"] == "discarded" && discarded["error"].is_string());
    assert!(first.get("payload").is_none() && !trace.to_string().contains("third"));
    let by_id = format!(
        "trace --topic TOPIC --payloads --id {}",
        first["id"].as_str().unwrap()
    );
    assert_eq!(
        column(&world.json(&by_id).await?, "payload"),
        json!(["first"])
    );

    let mut without_kafka = world.command(&format!("trace {key}"));
    let text = run(without_kafka.env_remove("KAFKA_BROKERS")).await?;
    assert!(
        text.contains("too large") && text.contains("KAFKA_BROKERS"),
        "{text}"
    );
    Ok(())
}

#[tokio::test]
async fn each_consumers_verdict_is_shown_and_unknown_where_it_cannot_be_known() -> Result<()> {
    let world = World::new(1).await?;
    let name = unique_name("z-custom");
    let custom = Consumer::builder(
        Inbox::new(world.db.database.pool(2), &name),
        world.kafka.brokers(),
    )
    .topic(&world.topic)
    .id(IdSource::custom(|message| message.payload().map(Vec::from)));
    let (running, custom) = (
        world.start()?,
        Running::start(custom.build(async |_, _| Ok(()))?),
    );
    let rejected = |value| record("k", value).header("do", "reject");
    let soon = std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64;
    let same = || record("k", "\x1b[2J").timestamp(soon);
    let records = [
        record("k", 1),
        same(),
        same(),
        rejected(3),
        rejected(3),
        rejected(4),
        record("k", 5),
    ];
    world.produce(records).await?;
    world.wait_for_commit(7).await?;
    world
        .oncebox("failed discard --consumer NAME --all --reason test")
        .await?;
    world
        .db
        .wait_for(1, "oncebox.inbox_set_aside where state = 'failed'")
        .await?;
    world
        .db
        .execute("delete from oncebox.inbox where id = 'k/1'")
        .await?;
    tokio::try_join!(running.stop(), custom.stop())?;
    world.produce([record("k", 6)]).await?;

    let expected = [
        "unknown unknown",
        "processed unknown duplicate unknown",
        "discarded unknown duplicate unknown",
        "failed unknown",
        "waiting unknown",
        "waiting unknown",
    ];
    assert_eq!(world.fates("--topic TOPIC --key k").await?, expected);
    let text = world
        .oncebox("trace --topic TOPIC --key k --payloads")
        .await?;
    for part in [
        "pruned",
        "custom id source",
        "scripted rejection",
        "behind the failed message",
        "has not finished it yet; no instance of the consumer is known to run",
        &format!("of the record in {}, partition 0, offset 1", world.topic),
        &format!("of the record in {}, partition 0, offset 3", world.topic),
        "payload \\u{1b}[2J",
    ] {
        assert!(text.contains(part) && !text.contains('\x1b'), "{text}");
    }
    assert_eq!(world.committed().await?, 7);
    let groups = world
        .observer
        .fetch_group_list(None, oncebox_harness::TIMEOUT)?;
    assert!(
        groups
            .groups()
            .iter()
            .all(|group| group.name() != "oncebox-reader")
    );

    // What is set aside outlives its record.
    world.delete_records_below(8).await?;
    let trace = world.json("trace --topic TOPIC --id k/4").await?;
    assert!(trace["events"][0]["steps"][0]["state"] == "failed" && left_out(&trace, "deleted"));
    Ok(())
}

#[tokio::test]
async fn a_duplicate_names_the_accepted_copy_as_far_as_that_is_known() -> Result<()> {
    let world = World::new(1).await?;
    let now = std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64;
    let first = || record("k", 1).timestamp(now - 2 * 3_600_000);
    let copy = || record("k", 1).timestamp(now);
    world.produce([first(), copy(), copy(), copy()]).await?;
    world.consume_until(4).await?;
    let trace = async |flags: &str| {
        let words = format!("trace --topic TOPIC --key k {flags}");
        world.json(&words).await
    };
    let of_what = |trace: &Value, step: usize| trace["events"][0]["steps"][step]["detail"].clone();

    let all = trace("").await?;
    let record = format!("of the record in {}, partition 0, offset 0", world.topic);
    assert_eq!(of_what(&all, 3), record);
    let time = all["events"][0]["steps"][0]["at"].as_str().unwrap();
    assert_eq!(
        of_what(&trace("--since 1h").await?, 1),
        format!("of a record with the timestamp {time}, which this trace did not find")
    );
    let forget = "update oncebox.inbox set message_time = null";
    world.db.execute(forget).await?;
    assert_eq!(
        of_what(&trace("").await?, 3),
        "the inbox does not know which copy it accepted"
    );

    // The copies make one event, and still crowd records out.
    assert!(all["more"] == false && trace("--limit 2").await?["more"] == true);
    Ok(())
}

#[tokio::test]
async fn the_read_is_bounded_and_says_what_it_left_out() -> Result<()> {
    let world = World::new(4).await?;
    world
        .produce([record("k0", "old").timestamp(1_000_000)])
        .await?;
    world.produce(numbered(3, 0..30)).await?;
    let all = world.kafka.read_committed(&world.topic).await?;
    let own = all
        .iter()
        .find(|record| record.key_text() == "k0")
        .unwrap()
        .partition;
    world
        .produce([record("k0", "astray").partition((own + 1) % 4)])
        .await?;
    let trace = async |flags: &str| {
        world
            .json(&format!("trace --topic TOPIC --key k0 {flags}"))
            .await
    };
    let found = |trace: &Value| trace["events"].as_array().map_or(0, Vec::len);

    let usual = trace("").await?;
    assert_eq!(
        (found(&usual), &usual["searched"][0]["partition"]),
        (30, &json!(own))
    );
    assert!(left_out(&usual, "--all-partitions") && left_out(&usual, "--since"));
    assert!(usual["searched"][1].is_null() && !left_out(&usual, "--limit"));
    assert_eq!(found(&trace("--since 1970-01-01T00:00:00Z").await?), 31);
    assert_eq!(found(&trace("--all-partitions").await?), 31);
    let last = trace("--limit 2").await?;
    assert!(column(&last, "id") == json!(["k0/28", "k0/29"]) && left_out(&last, "--limit"));
    let text = world.oncebox("trace --topic TOPIC k0 --limit 2").await?;
    assert!(text.contains("The last 2 events"), "{text}");
    let text = world.oncebox("trace --topic mistyped --key k").await?;
    assert!(
        text.contains("Kafka has no topic mistyped") && !text.contains("discard"),
        "{text}"
    );
    Ok(())
}

#[tokio::test]
async fn a_chain_is_followed_back_to_its_request_and_on_to_its_timer() -> Result<()> {
    let world = World::new(2).await?;
    let (second, topic) = (world.kafka.topic(2).await?, world.topic.clone());
    let next = second.clone();
    let builder = world.consumer().topic(&second);
    let running = Running::start(builder.build(async move |tx, message| {
        let event = |topic| Event::new(topic, "").key("other").caused_by(message);
        if message.topic() == next {
            let timer = event("timeouts").after(std::time::Duration::from_secs(3600));
            Outbox::new().schedule(tx, timer).await?;
        } else {
            Outbox::new().stage(tx, event(&next)).await?;
        }
        Ok(())
    })?);
    let _relay = Process::spawn("relay", world.command("relay"))?;
    let api = Inbox::new(world.db.database.pool(1), "api");
    api.process("request-1", async |tx| {
        let event = Event::new(&topic, "")
            .key("order")
            .caused_by(Cause::new("request-1"));
        Ok(Outbox::new().stage(tx, event).await.map(drop)?)
    })
    .await?;
    world
        .produce([NewRecord::new("").key("unrelated").id("unrelated")])
        .await?;
    world.db.wait_for(2, "oncebox.outbox_timer").await?;

    let alone = world.json("trace --topic TOPIC --key order").await?;
    assert!(column(&alone, "caused_by") == json!(["request-1"]) && left_out(&alone, "--follow"));
    let chain = world
        .json("trace --topic TOPIC --key order --follow")
        .await?;
    assert_eq!(column(&chain, "topic"), json!([topic, second, "timeouts"]));
    assert_eq!(
        column(&chain, "relation"),
        json!(["selected", "effect", "effect"])
    );
    assert_eq!(column(&chain, "first_cause"), json!(vec!["request-1"; 3]));
    let ids = column(&chain, "id");
    assert_eq!(
        column(&chain, "caused_by"),
        json!(["request-1", ids[0], ids[1]])
    );

    let middle = world
        .json(&format!("trace --id {}", ids[1].as_str().unwrap()))
        .await?;
    assert_eq!(
        column(&middle, "relation"),
        json!(["cause", "selected", "effect"])
    );
    let request = world.json("trace --id request-1").await?;
    assert_eq!(
        column(&request, "id"),
        json!(["request-1", ids[0], ids[1], ids[2]])
    );
    assert_eq!(request["events"][0]["steps"][0]["consumer"], "api");
    running.stop().await
}
