//! Bytes that a driver sends without a type, which Postgres takes for text.

use anyhow::Result;
use oncebox_outbox::{Event, Outbox, Timer};

use crate::migrated;

/// Each has `?` for the argument, and then a query for what it has stored.
const AS_BYTES: [(&str, &str); 5] = [
    ("stage('t', ?, 'v')", "key from oncebox.outbox"),
    ("stage('t', 'k', ?)", "payload from oncebox.outbox"),
    (
        "schedule('t', ?, 'v', now())",
        "key from oncebox.outbox_timer",
    ),
    (
        "schedule('t', 'k', ?, now())",
        "payload from oncebox.outbox_timer",
    ),
    ("claim('c', ?)", "id from oncebox.inbox"),
];
const AS_TEXT: [&str; 6] = [
    "stage('t', 'k', 'v', jsonb_build_object('name', ?))",
    "stage('t', 'k', 'v', jsonb_build_object(?, 'value'))",
    "schedule('t', 'k', 'v', now(), jsonb_build_object('name', ?))",
    "schedule('t', 'k', 'v', now(), name => ?)",
    "cancel(?)",
    "claim(?, 'id')",
];

fn call(function: &str, argument: &str) -> String {
    format!("select oncebox.{}", function.replace('?', argument))
}

fn message(error: &tokio_postgres::Error) -> &str {
    error.as_db_error().map_or("", |error| error.message())
}

#[tokio::test]
async fn keys_payloads_and_ids_are_stored_as_meant_or_refused_with_the_cast() -> Result<()> {
    let (_, mut client) = migrated().await?;
    client
        .batch_execute("create domain blob as bytea; set bytea_output = escape")
        .await?;
    let meant: [(&str, &[u8]); 6] = [
        (r"E'\\x00ff'::bytea", b"\0\xff"),
        (r"E'\\x00ff'::blob", b"\0\xff"),
        (r"convert_to(E'\\x00ff', 'UTF8')", br"\x00ff"),
        (r"E'\\x00f'", br"\x00f"),
        (r"E'\\x00fg'", br"\x00fg"),
        (r"E' \\x00f'", br" \x00f"),
    ];
    for (function, stored) in AS_BYTES {
        for argument in [r"E'\\x7b22'", r"E'\\x'", r"E'\\x00FF'::varchar"] {
            let error = client.batch_execute(&call(function, argument)).await;
            let error = error.expect_err(function);
            let advice = ["$1::bytea", "convert_to($1, 'UTF8')"];
            assert!(
                advice.iter().all(|part| message(&error).contains(part)),
                "{error:?}"
            );
        }
        for (argument, bytes) in meant {
            let tx = client.transaction().await?;
            tx.batch_execute(&call(function, argument)).await?;
            let row = tx.query_one(&format!("select {stored}"), &[]).await?;
            assert_eq!(row.get::<_, &[u8]>(0), bytes, "{function} with {argument}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn names_and_headers_are_refused_until_the_caller_says_what_they_are() -> Result<()> {
    let (_, client) = migrated().await?;
    let topics = ["stage(?, 'k', 'v')", "schedule(?, 'k', 'v', now())"];
    for function in AS_TEXT.into_iter().chain(topics) {
        let error = client.batch_execute(&call(function, r"E'\\x6162'")).await;
        let error = error.expect_err(function);
        assert!(
            message(&error).contains("convert_from($1::bytea, 'UTF8')"),
            "{error:?}"
        );
        let cast = r"convert_from(E'\\x6162'::bytea, 'UTF8')";
        client.batch_execute(&call(function, cast)).await?;
    }
    for function in AS_TEXT {
        let call = call(function, r"E'\\x6162'");
        let vouched = format!("begin; set local oncebox.hex_is_text = on; {call}; commit");
        client.batch_execute(&vouched).await?;
    }
    Ok(())
}

/// The changelog's step for those whose driver made the second release store ids as text.
#[tokio::test]
async fn an_id_that_was_stored_as_hex_text_is_known_when_both_forms_are_claimed() -> Result<()> {
    const BOTH: &str = r"select oncebox.claim('c', convert_to(E'\\x' || encode($1::bytea, 'hex'), 'UTF8'))
        and oncebox.claim('c', $1::bytea)";
    let (_, client) = migrated().await?;
    let before = r"set bytea_output = escape;
        select oncebox.claim('c', convert_to(E'\\x61ff', 'UTF8')), oncebox.claim('c', E'\\x62ff'::bytea)";
    client.batch_execute(before).await?;
    for (id, is_new) in [
        (b"a\xff", false),
        (b"b\xff", false),
        (b"c\xff", true),
        (b"c\xff", false),
    ] {
        let row = client.query_one(BOTH, &[&&id[..]]).await?;
        assert_eq!(row.get::<_, bool>(0), is_new, "{id:?}");
    }
    Ok(())
}

#[tokio::test]
async fn rust_knows_its_types_and_is_never_refused() -> Result<()> {
    let (_, mut client) = migrated().await?;
    let (tx, text) = (client.transaction().await?, r"\x6162");
    let event = Event::new("t", text).key(text).header(text, text);
    let timer: Timer = event.after(std::time::Duration::from_secs(60)).name(text);
    Outbox::new().schedule(&tx, timer).await?;
    assert!(Outbox::new().cancel(&tx, text).await?);
    assert!(
        oncebox_inbox::Inbox::without_pool(text)
            .claim(&tx, text)
            .await?
    );
    Ok(())
}
