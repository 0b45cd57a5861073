//! Which messages count as the same, where ids are not unique everywhere.

use anyhow::Result;
use oncebox_harness::NewRecord;
use oncebox_inbox::{Consumer, ConsumerBuilder, ErrorKind, IdSource, Message, Outcome, Selection};
use uuid::Uuid;

use crate::{
    script::handle,
    world::{Db, Running, World},
};

type Builder = ConsumerBuilder<deadpool_postgres::Pool>;

fn reading(db: &Db, topics: &[&str]) -> Builder {
    let builder = Consumer::builder(db.inbox(), "unused");
    topics.iter().fold(builder, |all, topic| all.topic(*topic))
}

/// Its effect is its idempotency key.
fn noting_keys(builder: Builder) -> Result<Consumer> {
    Ok(builder.build(async |tx, message| {
        let (key, id) = (message.idempotency_key().to_string(), message.id());
        let note = "insert into effects (key, value) values ($1, $2)";
        tx.execute(note, &[&id.as_bytes(), &key.as_bytes()]).await?;
        Ok(())
    })?)
}

/// It has `id` in every place where a source can look.
fn message(topic: &str, id: &str) -> Message {
    Message::new(topic, format!(r#"{{"n":"{id}"}}"#))
        .with_key(id)
        .with_header("id", id)
}

fn cloud_event(topic: &str, source: &str, id: &str) -> Message {
    Message::new(topic, "")
        .with_header("ce_source", source)
        .with_header("ce_id", id)
}

/// `+` for each message that is handled, and `-` for each duplicate.
async fn fates(consumer: &Consumer, messages: &[Message]) -> Result<String> {
    let mut fates = String::new();
    for message in messages {
        let outcome = consumer.deliver(message.clone()).await?;
        fates.push(if outcome == Outcome::Duplicate {
            '-'
        } else {
            '+'
        });
    }
    Ok(fates)
}

/// As a consumer of the second release claims it.
async fn claim_bare(db: &Db, id: &str) -> Result<()> {
    let accept =
        "select oncebox.inbox_accept('NAME', '{ID}', '{null}', '{1}', null, 600000, null, null)";
    db.execute(&accept.replace("NAME", &db.name).replace("ID", id))
        .await
}

#[tokio::test]
async fn a_number_names_a_message_within_its_topic_and_a_uuid_everywhere() -> Result<()> {
    let (uuid, long) = (Uuid::new_v4().to_string(), "7".repeat(100));
    for source in ["default", "header:id", "json:/n", "key"] {
        let db = Db::new().await?;
        let consumer = noting_keys(reading(&db, &["a", "b", "c"]).id(source.parse()?))?;
        for (id, expected) in [
            ("1", "+++---"),
            (&long, "+++---"),
            (&uuid, "+-----"),
            ("01ARZ3NDEKTSV4RRFFQ69G5FAV", "+-----"),
        ] {
            let copies = ["b", "a", "c", "a", "b", "c"].map(|topic| message(topic, id));
            assert_eq!(fates(&consumer, &copies).await?, expected, "{source} {id}");
        }
        let keys = db.number("select count(distinct value) from effects");
        assert_eq!(keys.await?, 8, "two messages share a key");
        assert_eq!(db.values("1").await?.len(), 3, "the handler sees the id");
    }
    Ok(())
}

#[tokio::test]
async fn a_cloud_events_id_names_it_within_its_source() -> Result<()> {
    let structured: fn(&str, &str, &str) -> Message = |topic, source, id| {
        let event = format!(r#"{{"specversion":"1.0","source":"{source}","id":"{id}"}}"#);
        Message::new(topic, event)
    };
    for (source, event) in [
        ("default", cloud_event as fn(&str, &str, &str) -> Message),
        ("header:ce_id", cloud_event),
        ("json:/id", structured),
    ] {
        for topics in [["a", "a"], ["a", "b"]] {
            let db = Db::new().await?;
            let consumer = noting_keys(reading(&db, &topics).id(source.parse()?))?;
            let events = topics.map(|topic| ["/shop", "/app"].map(|of| event(topic, of, "1")));
            assert_eq!(fates(&consumer, events.as_flattened()).await?, "++--");
            let keys = db.number("select count(distinct value) from effects");
            assert_eq!(keys.await?, 2);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_closure_and_a_window_say_themselves_what_is_the_same() -> Result<()> {
    let closure = || IdSource::custom(|message| message.key().map(Vec::from));
    let both = [message("a", "1"), message("b", "1"), message("c", "1")];
    let fates_with = async |change: &dyn Fn(Builder) -> Builder| {
        let db = Db::new().await?;
        fates(&noting_keys(change(reading(&db, &["a", "b", "c"])))?, &both).await
    };
    assert_eq!(fates_with(&|all| all.id(closure())).await?, "+--");
    let hour = std::time::Duration::from_secs(3600);
    assert_eq!(fates_with(&|all| all.window(hour)).await?, "+--");
    assert_eq!(fates_with(&|all| all.share_ids(["c", "b"])).await?, "++-");
    assert_eq!(fates_with(&|all| all.share_ids(["c", "a"])).await?, "++-");
    let each_its_own = |all: Builder| all.id_for("b", closure()).id_for("c", closure());
    assert_eq!(fates_with(&each_its_own).await?, "+++");
    let beside = |all: Builder| all.id(closure()).id_for("a", IdSource::key());
    assert_eq!(fates_with(&beside).await?, "++-");
    Ok(())
}

#[tokio::test]
async fn each_topic_can_have_its_own_source_and_a_closure_can_fail() -> Result<()> {
    let db = Db::new().await?;
    let parsed = IdSource::try_custom(|message| Ok(message.json::<u64>()?));
    let consumer = noting_keys(reading(&db, &["a", "b"]).id_for("b", parsed))?;
    let messages = [
        message("a", "1"),
        Message::new("b", "1"),
        Message::new("b", "1"),
    ];
    assert_eq!(fates(&consumer, &messages).await?, "++-");
    let error = consumer.deliver(message("b", "2")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Rejected);
    assert!(error.to_string().contains("not JSON for u64"), "{error}");

    let error = noting_keys(reading(&db, &["a"]).id_for("typo", IdSource::key())).unwrap_err();
    assert!(error.to_string().contains("\"typo\""), "{error}");
    let error = noting_keys(reading(&db, &["a", "b"]).share_ids(["a", "typo"])).unwrap_err();
    assert!(error.to_string().contains("\"typo\""), "{error}");
    noting_keys(reading(&db, &["a"]).share_ids(["former", "a"]))?;
    Ok(())
}

#[tokio::test]
async fn the_first_topic_keeps_its_keys_and_shares_ids_with_sql_whatever_is_added() -> Result<()> {
    for first in [message("m", "1"), cloud_event("m", "/shop", "1")] {
        let mut db = Db::new().await?;
        db.name = "billing".into();
        let alone = noting_keys(reading(&db, &["m"]))?;
        assert_eq!(fates(&alone, std::slice::from_ref(&first)).await?, "+");
        // As the second release derived it.
        assert_eq!(
            db.values("1").await?,
            ["53fe9f6f-ffc6-85ce-a344-6a924a2db9dc"]
        );
        let is_new = "select oncebox.claim('billing', '1')::int::bigint";
        assert_eq!(db.number(is_new).await?, 0);

        for (topics, expected) in [(["a", "m"], "-+"), (["m", "a"], "--")] {
            let grown = noting_keys(reading(&db, &topics))?;
            let messages = [first.clone(), message("a", "1")];
            assert_eq!(fates(&grown, &messages).await?, expected);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_topic_that_is_added_with_the_upgrade_does_not_take_the_bare_ids() -> Result<()> {
    let db = Db::new().await?;
    let read = "insert into oncebox.inbox_offsets (consumer, topic, partition, next_offset) values ('NAME', 'm', 0, 5)";
    db.execute(&read.replace("NAME", &db.name)).await?;
    fates(
        &noting_keys(reading(&db, &["a", "m"]))?,
        &[message("m", "1")],
    )
    .await?;
    assert_eq!(db.count("oncebox.inbox where id = '1'").await?, 1);
    Ok(())
}

#[tokio::test]
async fn an_id_from_before_the_upgrade_matches_every_topic_and_its_writer_is_shut_out_in_time()
-> Result<()> {
    let db = Db::new().await?;
    let consumer = noting_keys(reading(&db, &["a", "b"]))?;
    claim_bare(&db, "1").await?;
    let uuid = Uuid::new_v4().to_string();
    let harmless = [message("a", "1"), message("a", "2"), message("b", &uuid)];
    assert_eq!(fates(&consumer, &harmless).await?, "-++");

    // An old instance is still at work on a message of the second topic.
    let mut client = db.database.connect().await?;
    let old = client.transaction().await?;
    let accept =
        "select oncebox.inbox_accept($1, '{3}', '{null}', '{1}', null, 600000, null, null)";
    old.execute(accept, &[&db.name]).await?;
    let of_b = ["3", "1", "2"].map(|id| message("b", id));
    let commit = async {
        let waiting =
            "pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
        db.wait_for(1, waiting).await?;
        Ok(old.commit().await?)
    };
    assert_eq!(tokio::try_join!(fates(&consumer, &of_b), commit)?.0, "--+");

    let error = claim_bare(&db, "2").await.unwrap_err();
    assert!(
        format!("{error:#}").contains("upgrade this instance"),
        "{error:#}"
    );
    Ok(())
}

#[tokio::test]
async fn equal_numbers_on_two_topics_are_handled_set_aside_traced_and_run_again_apart() -> Result<()>
{
    let world = World::new(1).await?;
    let mut topics = [world.topic.clone(), world.kafka.topic(1).await?];
    topics.sort();
    let numbered = |key: &str, n: u32| NewRecord::new(n.to_string()).key(key).id(n.to_string());
    for (topic, key) in topics.iter().zip(["first", "second"]) {
        let records = (1..=3).map(|n| match n {
            3 => numbered(key, n).header("do", "fail"),
            _ => numbered(key, n),
        });
        world.kafka.produce(topic, records).await?;
    }
    // The second topic's first message was handled before the upgrade.
    let time = world.kafka.read_committed(&topics[1]).await?[0].timestamp;
    let before =
        "select oncebox.inbox_accept('NAME', '{1}', '{null}', '{TIME}', null, 600000, null, null)";
    let before = before.replace("NAME", &world.db.name);
    world
        .db
        .execute(&before.replace("TIME", &time.to_string()))
        .await?;

    let builder = world.consumer().topic(&topics[0]).topic(&topics[1]);
    let consumer = Running::start(builder.build(handle)?);
    world
        .db
        .wait_for(2, "oncebox.inbox_set_aside where state = 'failed'")
        .await?;
    let failed = world.db.failed().await?;
    assert_ne!(failed[0].idempotency_key, failed[1].idempotency_key);
    for one in &failed {
        assert_eq!(one.message.id().to_string(), "3");
        assert_eq!(Some(one.message.idempotency_key()), one.idempotency_key);
    }
    assert_eq!(
        world
            .fates(&format!("--topic {} --key second", topics[1]))
            .await?,
        ["processed", "processed", "failed"]
    );
    world.db.mend().await?;
    world.db.inbox().retry(&Selection::all()).await?;
    world.db.wait_for(4, "effects").await?;

    let of_second = format!("--topic {} --all", topics[1]);
    let forecast = format!("reprocess --consumer NAME --dry-run {of_second}");
    assert_eq!(world.json(&forecast).await?["messages"], 3);
    assert_eq!(world.reprocess(&of_second).await?["messages"], 3);
    consumer.stop().await?;
    assert_eq!(world.db.values("first").await?, ["2", "3"]);
    assert_eq!(world.db.values("second").await?, ["2", "3", "1", "2", "3"]);
    Ok(())
}

#[tokio::test]
async fn a_skipped_copy_with_another_key_is_counted_and_shown() -> Result<()> {
    for batch in [1, 10] {
        let world = World::new(1).await?;
        let copy = |key: &str| NewRecord::new("").key(key).id("1");
        world.produce(["a", "a", "b", "c"].map(copy)).await?;
        let builder = world.consumer().concurrency(1).share_transactions(batch);
        let consumer = Running::start(builder.build(handle)?);
        let why = "2 skipped copies had another key";
        assert_eq!(world.shows("flowing", why).await?["other_keys"], 2);
        assert!(world.oncebox("status").await?.contains("offset 3 of"));
        consumer.stop().await?;
        assert_eq!(world.db.count("effects").await?, 1);
    }
    Ok(())
}
