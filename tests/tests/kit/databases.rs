//! Where a kit gets its database, and what it leaves behind.

use std::{process::Command, time::Duration};

use anyhow::Result;
use oncebox_harness::{Postgres, Process, free_port, run, unique_name};
use oncebox_inbox::{Consumer, Inbox, Schema};
use oncebox_outbox::{Event, Outbox};
use oncebox_testkit::Kit;
use sqlx::PgPool;

use crate::{
    events::{Booked, Deposited},
    notes::{consumer, kit},
};

/// One of the ignored tests below, which get their server from the environment.
fn child(test: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .env_clear()
        .args(["--ignored", "--exact", &format!("databases::{test}")]);
    Ok(command)
}

#[tokio::test]
async fn a_role_that_may_create_databases_is_enough_and_none_is_left() -> Result<()> {
    let (server, role) = (
        Postgres::shared().await?.database().await?,
        unique_name("tester"),
    );
    let client = server.connect().await?;
    client
        .batch_execute(&format!("create role {role} login createdb password 'p w'"))
        .await?;
    let url = server.as_user(&role, "p w").url();
    let keywords = format!(
        "host=127.0.0.1 port={} dbname={} user={role} password='p w'",
        server.port(),
        server.name()
    );
    for url in [format!("{url}?application_name=test\n"), url, keywords] {
        let output =
            run(child("from_the_environment")?.env("ONCEBOX_TEST_POSTGRES_URL", url)).await?;
        assert!(output.contains("1 passed"), "{output}");
    }
    let left = client
        .query(
            "select from pg_database where datdba = $1::text::regrole",
            &[&role],
        )
        .await?;
    assert_eq!(left.len(), 0);

    let mut without = child("from_the_environment")?;
    let without = Process::spawn(
        "test",
        without.env("DOCKER_HOST", format!("tcp://127.0.0.1:{}", free_port()?)),
    )?
    .quiet();
    assert!(
        !without.wait().await?.success() && without.log().contains("set ONCEBOX_TEST_POSTGRES_URL"),
        "{}",
        without.log()
    );
    Ok(())
}

#[tokio::test]
#[ignore = "another test runs it, with a server"]
async fn from_the_environment() -> Result<()> {
    let mut kit = Kit::start().await?;
    kit.execute("select oncebox.schedule('later', 'k', 'x', now() + interval '1 day')")
        .await?;
    assert_eq!(
        kit.advance(Duration::from_secs(86_400))
            .await?
            .published
            .len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn it_works_inside_sqlx_test_and_takes_no_other_pool() -> Result<()> {
    let server = Postgres::shared().await?.database().await?;
    let output = run(child("inside_sqlx_test")?.env("DATABASE_URL", server.url())).await?;
    assert!(output.contains("1 passed"), "{output}");
    let refused = Kit::inside(&PgPool::connect(&server.url()).await?)
        .await
        .unwrap_err();
    assert!(
        refused.to_string().contains("not from `#[sqlx::test]`"),
        "{refused}"
    );
    Ok(())
}

#[sqlx::test(migrations = false)]
#[ignore = "another test runs it, with a server"]
async fn inside_sqlx_test(pool: PgPool) -> Result<()> {
    let mut kit = Kit::inside(&pool).await?.hostile(1);
    let routes = Consumer::builder(Inbox::new(pool, "ledger"), "unused").routes(Outbox::new());
    let routes = routes.on(async |tx, event: Deposited, _, outbox| {
        let booked = Event::of(&Booked::new(&event.account, event.cents));
        outbox
            .schedule(tx, booked.after(Duration::from_secs(3600)))
            .await?;
        Ok(())
    });
    kit.add(&routes.build()?).await?;
    kit.advance(Duration::from_secs(86_400)).await?;
    kit.send(Event::of(&Deposited::new("ada", 5))).await?;
    kit.advance(Duration::from_secs(3000))
        .await?
        .assert_not_published("booked");
    kit.advance(Duration::from_secs(600))
        .await?
        .assert_published(&[Booked::new("ada", 5)]);
    Ok(())
}

#[tokio::test]
async fn a_consumer_on_other_tables_is_refused() -> Result<()> {
    let (mut kit, other, schema) = (kit().await?, kit().await?, Schema::new("bank")?);
    let build = |inbox: Inbox| {
        Consumer::builder(inbox, "unused")
            .topic("t")
            .build(async |_, _| Ok(()))
    };
    let in_schema = build(Inbox::new(kit.pool(), "c").schema(schema.clone()))?;
    let own = consumer(&kit, "a").topic("t").build(async |_, _| Ok(()))?;
    kit.add(&own).await?;
    for (consumer, problem) in [
        (&own, "added already"),
        (&build(Inbox::new(other.pool(), "b"))?, "another database"),
        (&in_schema, "Kit::schema"),
    ] {
        let error = kit.add(consumer).await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    let mut kit = other.schema(schema.clone()).await?;
    kit.add(&build(Inbox::new(kit.pool(), "c").schema(schema))?)
        .await?;
    kit.send(Event::new("t", "x")).await?;
    kit.settle().await?;
    let error = kit
        .execute("select oncebox.stage('t', 'k', 'astray')")
        .await
        .unwrap_err();
    assert!(error.to_string().contains("does not exist"), "{error}");
    assert_eq!(
        kit.pool()
            .get()
            .await?
            .query("select from bank.inbox", &[])
            .await?
            .len(),
        1
    );
    Ok(())
}
