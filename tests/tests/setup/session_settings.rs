//! What a role or a database may set for reading SQL and printing values changes nothing of ours.

use anyhow::Result;
use oncebox_harness::{Database, Postgres, run};
use oncebox_migrations::{Schema, migrate};
use tokio_postgres::Client;

use crate::oncebox;

/// Each is printed in another way under some setting. They are written so that none reads otherwise.
const VALUES: [(&str, &str); 6] = [
    ("to_timestamp(86400)", "1970-01-02 00:00:00+00"),
    ("make_date(2027, 1, 3)", "2027-01-03"),
    ("make_interval(days => 2, hours => 3)", "2 days 03:00:00"),
    ("0.1::float8 + 0.2", "0.30000000000000004"),
    ("row(7, make_date(2027, 1, 3))", "(7,2027-01-03)"),
    ("array[decode('41', 'hex')]", r#"{"\\x41"}"#),
];

async fn unusual() -> Result<(Database, Client)> {
    let database = Postgres::shared().await?.unusual_database().await?;
    let mut client = database.connect().await?;
    migrate(&mut client, &Schema::default()).await?;
    Ok((database, client))
}

#[tokio::test]
async fn keys_payloads_and_ids_of_any_type_have_one_text() -> Result<()> {
    let (_, client) = unusual().await?;
    let last = "select convert_from(key, 'UTF8'), convert_from(payload, 'UTF8') from oncebox.outbox
        order by seq desc limit 1";
    for (value, text) in VALUES {
        let both =
            format!("select oncebox.stage('t', {value}, {value}), oncebox.claim('c', {value})");
        client.batch_execute(&both).await?;
        let row = client.query_one(last, &[]).await?;
        assert_eq!((row.get(0), row.get(1)), (text, text));
        let again = "select oncebox.claim('c', $1::text)";
        let is_new: bool = client.query_one(again, &[&text]).await?.get(0);
        assert!(!is_new, "{value}");
    }
    Ok(())
}

#[tokio::test]
async fn an_id_that_the_last_release_stored_in_the_session_s_spelling_is_known() -> Result<()> {
    let (_, client) = unusual().await?;
    for (value, _) in VALUES {
        let before = format!("select oncebox.claim('c', ({value})::text)");
        client.batch_execute(&before).await?;
        let again = format!("select oncebox.claim('c', {value})");
        let is_new: bool = client.query_one(&again, &[]).await?.get(0);
        assert!(!is_new, "{value}");
    }
    Ok(())
}

#[tokio::test]
async fn the_commands_read_what_was_staged() -> Result<()> {
    let (database, client) = unusual().await?;
    let staged = "select oncebox.stage('t', 'k', 'v', '{\"first_cause\": \"request-1\"}'),
        oncebox.schedule('t', 'k', 'v', to_timestamp(4102444800), name => 'far'), oncebox.claim('c', 'id')";
    client.batch_execute(staged).await?;
    for (command, shown) in [
        ("trace --topic t --key k --json", "request-1"),
        ("timers list --json", "2100-01-01T00:00:00"),
        ("status --json", "\"events\":1"),
        ("prune --consumer c", ""),
    ] {
        let output = run(oncebox(&database, command)).await?;
        assert!(output.contains(shown), "{command}: {output}");
    }
    Ok(())
}
