//! A handler that records each message in `effects`, and misbehaves as the message's `do` header
//! says until the table `mended` has a row.

use std::time::Duration;

use deadpool_postgres::Transaction;
use oncebox_inbox::{Failure, Message};
use tokio_postgres::types::Type;

pub(crate) async fn handle(tx: &Transaction<'_>, message: &Message) -> Result<(), Failure> {
    let insert = "insert into effects (key, value) values ($1, $2)";
    tx.execute_typed(
        insert,
        &[
            (&message.key(), Type::BYTEA),
            (&message.payload(), Type::BYTEA),
        ],
    )
    .await?;
    let Some(action) = message.header("do") else {
        return Ok(());
    };
    // A sequence keeps its count through a rollback.
    tx.batch_execute("select nextval('tries')").await?;
    while tx.query_typed("select from mended", &[]).await?.is_empty() {
        match action {
            b"wait" => tokio::time::sleep(Duration::from_millis(20)).await,
            b"dawdle" => return Ok(tx.batch_execute("select pg_sleep(0.02)").await?),
            b"fail" => return Err("scripted failure".into()),
            b"reject" => return Err(Failure::reject("scripted rejection")),
            b"unavailable" => return Err(Failure::unavailable("scripted outage")),
            b"panic" => panic!("scripted panic"),
            b"hang" => std::future::pending().await,
            b"slow query" => return Ok(tx.batch_execute("select pg_sleep(3600)").await?),
            b"swallow" => return tx.batch_execute("select 1 / 0").await.or(Ok(())),
            b"crash" => std::process::exit(70),
            garbage => {
                return Err(Failure::reject(
                    String::from_utf8_lossy(garbage).into_owned(),
                ));
            }
        }
    }
    Ok(())
}

pub(crate) async fn handle_all(tx: &Transaction<'_>, messages: &[Message]) -> Result<(), Failure> {
    for message in messages {
        handle(tx, message).await?;
    }
    Ok(())
}
