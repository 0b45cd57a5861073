//! Sources other than Kafka: stored results, and a service's own tests.

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_inbox::{ErrorKind, Isolation, Message, Outcome};
use oncebox_outbox::{Event, Outbox};

use crate::world::{Db, without_kafka};

#[tokio::test]
async fn a_repeated_request_gets_the_first_result_and_another_request_is_refused() -> Result<()> {
    for isolation in [Isolation::ReadCommitted, Isolation::Serializable] {
        let db = Db::new().await?;
        let inbox = db.inbox().isolation(isolation);
        let request = async |id: &str, body: &str| {
            inbox
                .process_request(id, body, async |tx| {
                    let number: i64 = tx.query_one("select nextval('tries')", &[]).await?.get(0);
                    if body == "failing" {
                        Err("declined".into())
                    } else {
                        Ok((number, "nul: \0".to_owned()))
                    }
                })
                .await
        };
        assert_eq!(
            request("a", "failing").await.unwrap_err().kind(),
            ErrorKind::Handler
        );

        let responses = try_join_all((0..5).map(|_| request("a", "body"))).await?;
        assert!(
            responses
                .iter()
                .all(|response| response.value == (2, "nul: \0".to_owned()))
        );
        assert_eq!(
            responses
                .iter()
                .filter(|response| !response.replayed)
                .count(),
            1
        );

        assert_eq!(
            request("a", "other body").await.unwrap_err().kind(),
            ErrorKind::IdReused
        );
        inbox.process("plain", async |_| Ok(())).await?;
        assert_eq!(
            request("plain", "body").await.unwrap_err().kind(),
            ErrorKind::IdReused
        );
        assert_eq!(db.tries().await?, 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_result_that_could_not_be_replayed_is_not_committed() -> Result<()> {
    let db = Db::new().await?;
    // JSON writes NaN as null, which is no float.
    db.inbox()
        .process_request("a", "", async |_| Ok(f64::NAN))
        .await
        .unwrap_err();
    assert_eq!(db.count("oncebox.inbox").await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_handler_can_be_tested_with_postgres_alone() -> Result<()> {
    let db = Db::new().await?;
    let consumer = without_kafka(db.inbox()).build(async |tx, message| {
        let doubled = Event::json("doubled", &(2 * message.json::<u32>()?))?
            .key("k")
            .header("by", "2");
        Outbox::new().stage(tx, doubled).await?;
        Ok(())
    })?;
    let message = Message::new("numbers", "21").with_header("id", "a");
    assert_eq!(
        consumer.deliver(message.clone()).await?,
        Outcome::Processed(())
    );
    assert_eq!(consumer.deliver(message).await?, Outcome::Duplicate);
    let garbled = Message::new("numbers", "{").with_header("id", "b");
    assert_eq!(
        consumer.deliver(garbled).await.unwrap_err().kind(),
        ErrorKind::Rejected
    );

    let mut client = db.database.connect().await?;
    let staged = Outbox::new().staged(&client.transaction().await?).await?;
    let [event] = &staged[..] else {
        panic!("{staged:?}")
    };
    assert_eq!(
        (&*event.topic, event.json::<u32>()?, event.header("by")),
        ("doubled", 42, Some(&b"2"[..]))
    );
    Ok(())
}

#[tokio::test]
async fn an_error_quotes_no_row_however_it_is_printed() -> Result<()> {
    let db = Db::new().await?;
    db.execute("create table cards (number text primary key)")
        .await?;
    let insert = "insert into cards values ('4111'), ('4111')";
    let inbox = db.inbox();
    let error = inbox
        .process("a", async |tx| Ok(tx.batch_execute(insert).await?))
        .await
        .unwrap_err();
    assert!(error.downcast_ref::<tokio_postgres::Error>().is_some());
    let text = format!("{error:?}") + &format!("{:#}", anyhow::Error::from(error));
    assert!(
        text.contains("cards_pkey") && !text.contains("4111"),
        "{text}"
    );
    Ok(())
}
