//! `oncebox.stage`, for other languages and triggers.

use anyhow::Result;
use oncebox_outbox::{Event, Outbox};
use uuid::Uuid;

use crate::migrated;

type Bytes = Option<Vec<u8>>;

#[tokio::test]
async fn keys_and_payloads_of_any_usual_type_become_the_expected_bytes() -> Result<()> {
    let (_, client) = migrated().await?;
    let uuid = "0195a3c2-7b1e-7c44-9d0a-3f5e8b6a1c27";
    let cases: [(&str, Option<&[u8]>); 9] = [
        (r"E'é\\x'", Some("é\\x".as_bytes())),
        ("'v'::varchar", Some(b"v")),
        ("''", Some(b"")),
        ("null", None),
        ("decode('00ff', 'hex')", Some(&[0, 255])),
        ("'{\"a\":1}'::jsonb", Some(b"{\"a\": 1}")),
        ("'{\"a\":1}'::json", Some(b"{\"a\":1}")),
        ("42::bigint", Some(b"42")),
        (&format!("'{uuid}'::uuid"), Some(uuid.as_bytes())),
    ];
    for (key, key_bytes) in cases {
        for (payload, payload_bytes) in cases {
            let id: Uuid = client
                .query_one(&format!("select oncebox.stage('t', {key}, {payload})"), &[])
                .await?
                .get(0);
            let row = client
                .query_one(
                    "select key, payload from oncebox.outbox where id = $1",
                    &[&id],
                )
                .await?;
            assert_eq!(
                (row.get(0), row.get(1)),
                (key_bytes, payload_bytes),
                "{key}, {payload}"
            );
            assert_eq!(
                (id.get_version_num(), id.get_variant()),
                (7, uuid::Variant::RFC4122)
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn sql_and_rust_store_headers_alike() -> Result<()> {
    let (_, mut client) = migrated().await?;
    let (tx, id) = (client.transaction().await?, Uuid::new_v4());
    Outbox::new()
        .stage(
            &tx,
            Event::new("t", "v")
                .header("a", "é")
                .null_header("b")
                .header("c", "3"),
        )
        .await?;
    tx.batch_execute(
        r#"select oncebox.stage('t', 'k', 'v', headers => '{"a": "é", "b": null, "c": 3}')"#,
    )
    .await?;
    let pairs = r#"select oncebox.stage('t', 'k', 'v', id => $1, headers => '[["a", "é"], ["b", null], ["c", "3"]]')"#;
    assert_eq!(tx.query_one(pairs, &[&id]).await?.get::<_, Uuid>(0), id);
    let stored: Vec<Bytes> = tx
        .query_one("select array_agg(headers) from oncebox.outbox", &[])
        .await?
        .get(0);
    assert!(
        stored.len() == 3
            && stored[0].is_some()
            && stored.iter().all(|headers| *headers == stored[0]),
        "{stored:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_trigger_stages_with_its_statement_and_rolls_back_with_it() -> Result<()> {
    let (_, client) = migrated().await?;
    client
        .batch_execute(
            "create table product (id integer);
            create function announce() returns trigger language plpgsql as
                $$ begin perform oncebox.stage('products', new.id, to_jsonb(new)); return new; end $$;
            create trigger announce after insert on product for each row execute function announce();
            insert into product values (1); commit;
            begin; insert into product values (2); rollback",
        )
        .await?;
    let row = client
        .query_one("select key, payload from oncebox.outbox", &[])
        .await?;
    assert_eq!(
        (row.get::<_, &[u8]>(0), row.get::<_, &[u8]>(1)),
        (&b"1"[..], &b"{\"id\": 1}"[..])
    );
    Ok(())
}

#[tokio::test]
async fn bad_arguments_are_refused_with_the_fix() -> Result<()> {
    let (_, client) = migrated().await?;
    let cases = [
        ("'no spaces', 'k', 'v'", "not a Kafka topic name"),
        ("E't\\n', 'k', 'v'", "not a Kafka topic name"),
        ("'é', 'k', 'v'", "not a Kafka topic name"),
        ("null, 'k', 'v'", "not a Kafka topic name"),
        ("'..', 'k', 'v'", "not a Kafka topic name"),
        ("repeat('t', 250), 'k', 'v'", "not a Kafka topic name"),
        ("'t', 'k', repeat('v', 8388608)", "the limit is 8388608"),
        ("'t', 'k', 'v', partition => -1", "0 or more"),
        (
            "'t', 'k', 'v', headers => '\"text\"'",
            "JSON object, or an array",
        ),
        (
            "'t', 'k', 'v', headers => '[\"a\", \"b\"]'",
            "JSON object, or an array",
        ),
        (
            "'t', 'k', 'v', headers => '[[\"a\", \"b\", \"c\"]]'",
            "JSON object, or an array",
        ),
        ("'t', 'k', 'v', headers => '{\"id\": \"x\"}'", "argument id"),
    ];
    for (arguments, advice) in cases {
        let error = client
            .batch_execute(&format!("select oncebox.stage({arguments})"))
            .await
            .expect_err(arguments);
        assert!(
            error
                .as_db_error()
                .is_some_and(|error| error.message().contains(advice)),
            "{arguments}: {error:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_event_has_ten_thousand_headers_at_most() -> Result<()> {
    let (_, mut client) = migrated().await?;
    let pairs = "(select jsonb_agg(jsonb_build_array(n::text, 'v') order by n) from generate_series(1, $1) n)";
    let object = "(select jsonb_object_agg(n, 'v') from generate_series(1, $1) n)";
    let event = |count: i32| {
        (1..=count).fold(Event::new("t", "v"), |event, n| {
            event.header(&n.to_string(), "v")
        })
    };
    let outbox = Outbox::new().max_event_bytes(8 << 20);
    for count in [10_001, 100_000] {
        let advice = format!("has {count} headers, and the limit is 10000");
        for call in [
            format!("select oncebox.stage('t', 'k', 'v', {pairs})"),
            format!("select oncebox.stage('t', 'k', 'v', {object})"),
            format!("select oncebox.schedule('t', 'k', 'v', now(), {pairs})"),
        ] {
            let error = client.execute(&call, &[&count]).await.expect_err(&call);
            assert!(format!("{error:?}").contains(&advice), "{error:?}");
        }
        let tx = client.transaction().await?;
        let timer = event(count).after(std::time::Duration::ZERO);
        for refusal in [
            outbox.stage(&tx, event(count)).await,
            outbox.schedule(&tx, timer).await,
        ] {
            assert!(refusal.unwrap_err().to_string().contains(&advice));
        }
    }

    let tx = client.transaction().await?;
    let id = outbox.stage(&tx, event(10_000)).await?;
    let call = format!("select oncebox.stage('t', null, 'v', {pairs}, $2)");
    tx.execute(&call, &[&10_000, &id]).await?;
    let staged = outbox.staged(&tx).await?;
    assert!(staged.len() == 2 && staged[0] == staged[1]);
    Ok(())
}
