//! The SQL function `claim`.

use anyhow::Result;
use oncebox_inbox::{Inbox, MessageId, Outcome};

use crate::{migrated, until_blocked};

#[tokio::test]
async fn it_shares_ids_of_every_type_and_length_with_rust() -> Result<()> {
    let (database, client) = migrated().await?;
    let uuid = uuid::Uuid::new_v4();
    let ids: [(String, MessageId); 7] = [
        ("'pay''s é'".into(), "pay's é".into()),
        ("42".into(), 42.into()),
        (format!("'{uuid}'::uuid"), uuid.into()),
        (r"E'\\xff00'::bytea".into(), b"\xff\0".into()),
        ("repeat('x', 64)".into(), "x".repeat(64).into()),
        ("repeat('x', 65)".into(), "x".repeat(65).into()),
        ("repeat('é', 100000)".into(), "é".repeat(100_000).into()),
    ];
    for (sql, id) in ids {
        let in_sql = async |name| {
            anyhow::Ok(
                client
                    .query_one(&format!("select oncebox.claim('{name}', {sql})"), &[])
                    .await?
                    .get::<_, bool>(0),
            )
        };
        let in_rust = async |name| {
            anyhow::Ok(
                Inbox::new(database.pool(1), name)
                    .process(&id, async |_| Ok(()))
                    .await?
                    != Outcome::Duplicate,
            )
        };
        assert_eq!(
            [in_sql("a").await?, in_sql("a").await?, in_rust("a").await?],
            [true, false, false],
            "{sql}"
        );
        assert_eq!(
            [in_rust("b").await?, in_sql("b").await?],
            [true, false],
            "{sql}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_copy_waits_for_the_first_and_is_new_only_if_that_rolls_back() -> Result<()> {
    let (database, client) = migrated().await?;
    let (first, copy) = (database.connect().await?, database.connect().await?);
    for (end, is_new) in [("rollback", true), ("commit", false)] {
        let claim = format!("select oncebox.claim('billing', '{end}')");
        first.batch_execute(&format!("begin; {claim}")).await?;
        let ending = async {
            until_blocked(&client, 1).await?;
            anyhow::Ok(first.batch_execute(end).await?)
        };
        let (row, ended) = tokio::join!(copy.query_one(&claim, &[]), ending);
        assert_eq!((row?.get::<_, bool>(0), ended?), (is_new, ()));
    }
    Ok(())
}

#[tokio::test]
async fn it_takes_a_retention_and_names_what_is_wrong() -> Result<()> {
    let (database, client) = migrated().await?;
    let claims =
        "select oncebox.claim('billing', 'brief', '1 ms'), oncebox.claim('billing', 'usual'),
        oncebox.claim('billing', 'long', retention => interval '100000000 years'), pg_sleep(0.01)";
    client.batch_execute(claims).await?;
    assert_eq!(
        Inbox::new(database.pool(1), "billing").prune().await?.ids,
        1
    );
    let days = "select round(date_part('epoch', expires_at - now()) / 86400)::integer from oncebox.inbox where id = 'usual'";
    assert_eq!(client.query_one(days, &[]).await?.get::<_, i32>(0), 7);

    for (arguments, problem) in [
        ("'billing', null", "null or empty"),
        ("'billing', ''", "null or empty"),
        ("null, 'id'", "1 to 200 bytes"),
        (r"e'a\n', 'id'", "control characters"),
        ("'billing', 'id', '-1 day'", "at least 1 ms"),
        ("'billing', 'id', null", "at least 1 ms"),
        ("'billing', 'id', '-1 year 361 days'", "at least 1 ms"),
        ("'billing', 'id', '-9000 years'", "at least 1 ms"),
    ] {
        let error = client
            .batch_execute(&format!("select oncebox.claim({arguments})"))
            .await
            .unwrap_err();
        assert!(
            error
                .as_db_error()
                .is_some_and(|error| error.message().contains(problem)),
            "{arguments}: {error:?}"
        );
    }
    Ok(())
}
