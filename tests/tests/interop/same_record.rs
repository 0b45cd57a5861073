//! Debezium's outbox router and the relay write the same records, and the inbox reads either.

use std::collections::BTreeSet;

use anyhow::Result;
use oncebox_harness::{OutboxRouter, Record, eventually, unique_name};
use oncebox_inbox::{Consumer, Inbox};

use crate::debezium::{JSON_CONVERTER, with_debezium};

const EVENTS: usize = 60;

/// Keys and payloads that the two could encode differently.
const INSERT: &str = r#"
    insert into public.outbox
    select gen_random_uuid(), $1, (array['42', '', 'naïve €', 'a "quoted" \ key', E'two\nlines'])[n % 5 + 1] || n / 10,
        'created', jsonb_build_object('number', n, 'note', E'"é"\n')
    from generate_series(1, 60) n"#;

fn compared(record: &Record) -> impl PartialEq + std::fmt::Debug + use<> {
    let id = record.header("id").map(Vec::from);
    (
        record.partition,
        record.key.clone(),
        record.payload.clone(),
        id,
    )
}

/// `key` and `value` are the guide's expressions for these converter settings.
async fn assert_same_records(converters: &[(&str, &str)], key: &str, value: &str) -> Result<()> {
    let (rig, debezium) = with_debezium().await?;
    let (kafka, client, aggregate) = (rig.kafka, &rig.client, unique_name("order"));
    let topic = format!("outbox.event.{aggregate}");
    kafka.create_topic(&topic, 7, &[]).await?;
    let router = OutboxRouter::new(&rig.database, "public.outbox").with(converters);
    debezium.create(&router).await?;
    client.execute(INSERT, &[&aggregate]).await?;
    let theirs = kafka.wait_for_records(&topic, EVENTS).await?;
    assert!(
        theirs
            .iter()
            .map(|r| r.partition)
            .collect::<BTreeSet<_>>()
            .len()
            > 4
    );

    let stage = format!(
        "select oncebox.stage('outbox.event.' || aggregatetype, {key}, {value}, id => id) \
         from (select * from public.outbox order by payload -> 'number') event"
    );
    client.batch_execute(&stage).await?;
    let _relay = rig.relay("--lease 2s")?;
    let mut ours = kafka.wait_for_records(&topic, 2 * EVENTS).await?;
    ours.retain(|record| !theirs.contains(record));
    assert_eq!(
        ours.iter().map(compared).collect::<Vec<_>>(),
        theirs.iter().map(compared).collect::<Vec<_>>()
    );
    Ok(())
}

#[tokio::test]
async fn records_match_debeziums_with_the_string_converter() -> Result<()> {
    assert_same_records(&[], "aggregateid", "payload::text").await
}

#[tokio::test]
async fn records_match_debeziums_with_the_json_converter() -> Result<()> {
    let converters = [
        ("key.converter", JSON_CONVERTER),
        ("key.converter.schemas.enable", "false"),
        ("value.converter", JSON_CONVERTER),
        ("value.converter.schemas.enable", "false"),
    ];
    assert_same_records(
        &converters,
        "to_json(aggregateid)::text",
        "to_json(payload::text)::text",
    )
    .await
}

#[tokio::test]
async fn the_inbox_handles_debeziums_events_once_with_no_settings() -> Result<()> {
    let (rig, debezium) = with_debezium().await?;
    let (kafka, client, aggregate) = (rig.kafka, &rig.client, unique_name("order"));
    let topic = format!("outbox.event.{aggregate}");
    kafka.create_topic(&topic, 1, &[]).await?;
    debezium
        .create(&OutboxRouter::new(&rig.database, "public.outbox"))
        .await?;

    // Inserting the rows again makes the router send each event twice, as it does after a crash.
    // One more event after those shows when the inbox has passed them.
    client.execute(INSERT, &[&aggregate]).await?;
    let again = format!(
        "create table handled (id uuid);
         create table sent as table public.outbox;
         delete from public.outbox;
         insert into public.outbox table sent;
         insert into public.outbox values (gen_random_uuid(), '{aggregate}', 'last', 'created', '{{}}')"
    );
    client.batch_execute(&again).await?;
    kafka.wait_for_records(&topic, 2 * EVENTS + 1).await?;

    let inbox = Inbox::new(rig.database.pool(2), &aggregate);
    let consumer = Consumer::builder(inbox, kafka.brokers())
        .topic(&topic)
        .build(async |tx, message| {
            let record = "insert into handled values (convert_from($1, 'UTF8')::uuid)";
            tx.execute(record, &[&message.id().as_bytes()]).await?;
            Ok(())
        })?;
    let passed_all = || async {
        let passed = "select from oncebox.inbox_offsets where next_offset > $1";
        Ok(client
            .query_opt(passed, &[&(2 * EVENTS as i64)])
            .await?
            .is_some())
    };
    let mut waited = Ok(());
    consumer
        .run(async { waited = eventually("the inbox has passed every record", passed_all).await })
        .await?;
    waited?;

    let ids = async |table: &str| {
        let query = format!("select array_agg(id order by id) from {table}");
        anyhow::Ok(
            client
                .query_one(&query, &[])
                .await?
                .get::<_, Vec<uuid::Uuid>>(0),
        )
    };
    assert_eq!(ids("handled").await?, ids("public.outbox").await?);
    Ok(())
}
