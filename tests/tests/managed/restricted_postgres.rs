//! Everything, on every driver, where Postgres allows the least: here behind PgBouncer in transaction
//! mode, and in `grants.rs` under roles with only the printed grants.

use anyhow::Result;
use oncebox_harness::{Database, Kafka, PgBouncer, Postgres, Process, eventually, run};
use oncebox_inbox::{Consumer, Failure, Inbox, Outcome};
use oncebox_outbox::{Event, Outbox};
use tokio_postgres::types::Type;

use crate::{rig::oncebox, route::assert_checks_pass};

/// One database, as each job reaches it.
pub(crate) struct Logins {
    pub(crate) owner: Database,
    pub(crate) outbox: Database,
    pub(crate) inbox: Database,
    /// A service that consumes and stages.
    pub(crate) service: Database,
    pub(crate) relay: Database,
    pub(crate) operator: Database,
}

pub(crate) async fn command(login: &Database, arguments: &[&str]) -> Result<String> {
    run(oncebox(arguments).env("DATABASE_URL", login.url())).await
}

/// With the setting that sqlx needs behind a pooler.
fn sqlx_pool(login: &Database) -> Result<sqlx::PgPool> {
    Ok(sqlx::PgPool::connect_lazy(
        &(login.url() + "?statement-cache-capacity=0"),
    )?)
}

/// Stages 4 events.
pub(crate) async fn stage_on_every_driver(login: &Database, topic: &str) -> Result<()> {
    let (outbox, event) = (Outbox::new(), |payload: &str| {
        Event::new(topic, payload).key("key")
    });
    let mut client = login.connect().await?;
    let tx = client.transaction().await?;
    outbox.stage(&tx, event("tokio-postgres")).await?;
    let by_sql =
        "select oncebox.stage($1, 'key', 'sql', headers => '{\"a\": 1}', lock_key => true)";
    tx.execute_typed(by_sql, &[(&topic, Type::TEXT)]).await?;
    tx.commit().await?;

    let mut client = login.pool(1).get().await?;
    let tx = client.transaction().await?;
    outbox
        .stage_all(&tx, [event("deadpool").lock_key()])
        .await?;
    tx.commit().await?;

    let mut tx = sqlx_pool(login)?.begin().await?;
    outbox.stage(&mut tx, event("sqlx")).await?;
    Ok(tx.commit().await?)
}

/// Each driver meets one id twice, over several connections.
pub(crate) async fn process_on_every_driver(login: &Database) -> Result<()> {
    let deadpool = Inbox::new(login.pool(2), "deadpool");
    let sqlx = Inbox::new(sqlx_pool(login)?, "sqlx");
    let (plain, mut client) = (Inbox::without_pool("plain"), login.connect().await?);
    for expected in [Outcome::Processed(()), Outcome::Duplicate] {
        assert_eq!(deadpool.process("id", async |_| Ok(())).await?, expected);
        assert_eq!(sqlx.process("id", async |_| Ok(())).await?, expected);
        assert_eq!(
            plain
                .process_on(&mut client, "id", async |_| Ok(()))
                .await?,
            expected
        );
        assert_eq!(
            deadpool
                .process_request("request", "body", async |_| Ok(7))
                .await?
                .value,
            7
        );
        assert_eq!(
            sqlx.process_request("request", "body", async |_| Ok(7))
                .await?
                .value,
            7
        );
    }
    deadpool.prune().await?;
    Ok(sqlx.prune().await.map(drop)?)
}

/// Two consumers copy `input` to `output`. One of them rejects the last message.
fn consumers(login: &Database, kafka: &Kafka, input: &str, output: &str) -> Result<[Consumer; 2]> {
    let topic = output.to_owned();
    let deadpool = Consumer::builder(
        Inbox::new(login.pool(3), &format!("{input}-a")),
        kafka.brokers(),
    );
    let deadpool = deadpool.topic(input).build(async move |tx, message| {
        if message.payload() == Some(b"sqlx") {
            return Err(Failure::reject("not this one"));
        }
        Outbox::new().stage(tx, Event::new(&topic, "copy")).await?;
        Ok(())
    })?;
    let (topic, pool) = (output.to_owned(), sqlx_pool(login)?);
    let sqlx = Consumer::builder(Inbox::new(pool, &format!("{input}-b")), kafka.brokers());
    let sqlx = sqlx
        .topic(input)
        .build_batch(10, async move |tx, messages| {
            let copies = vec![Event::new(&topic, "copy"); messages.len()];
            Outbox::new().stage_all(tx, copies).await?;
            Ok(())
        })?;
    Ok([deadpool, sqlx])
}

pub(crate) async fn exercise(logins: &Logins) -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (input, output) = (kafka.topic(1).await?, kafka.topic(1).await?);
    let (late, small) = (
        kafka.topic_name(),
        kafka
            .topic_with(1, &[("max.message.bytes", "1000")])
            .await?,
    );
    let owner = logins.owner.connect().await?;
    let has_row = async |from: &str| {
        let query = format!("select from oncebox.{from}");
        eventually(from, || async {
            Ok(!owner.query(&query, &[]).await?.is_empty())
        })
        .await
    };
    let operate = async |arguments: &[&str]| command(&logins.operator, arguments).await;

    operate(&["pause"]).await?;
    let mut relay = oncebox(&[
        "relay",
        "--keep-published",
        "1h",
        "--brokers",
        &kafka.brokers(),
    ]);
    let relay = Process::spawn("relay", relay.env("DATABASE_URL", logins.relay.url()))?;
    stage_on_every_driver(&logins.outbox, &input).await?;
    process_on_every_driver(&logins.service).await?;
    operate(&["resume"]).await?;

    let [deadpool, sqlx] = consumers(&logins.service, kafka, &input, &output)?;
    let (stop, stopped) = tokio::sync::watch::channel(());
    let until_stopped = async || stopped.clone().changed().await;
    let consuming = async {
        Ok(tokio::try_join!(
            deadpool.run(until_stopped()),
            sqlx.run(until_stopped())
        )?)
    };
    let watching = async {
        kafka.wait_for_records(&output, 7).await?;
        has_row("inbox_set_aside").await?;
        has_row("inbox_offsets where next_offset > 0").await?;
        let (a, b) = (format!("{input}-a"), format!("{input}-b"));
        operate(&["pause", "--consumer", &a]).await?;
        operate(&["resume", "--consumer", &a]).await?;
        let rerun = operate(&["reprocess", "--consumer", &b, "--all", "--wait"]).await?;
        assert!(
            rerun.contains("has finished, and ran 4 messages"),
            "{rerun}"
        );
        let trace = ["trace", "--topic", &input, "--key", "key", "--brokers"];
        let trace = operate(&[&trace[..], &[&kafka.brokers()]].concat()).await?;
        assert_eq!(trace.matches("reprocessed").count(), 4, "{trace}");
        assert!(operate(&["history"]).await?.contains("reprocess"));
        drop(stop);
        anyhow::Ok(())
    };
    tokio::try_join!(consuming, watching)?;

    // A held topic that is released, and a held event that is retried and then discarded.
    let incompressible: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(5000)
        .collect();
    let stage = "select oncebox.stage($1, 'key', 'late'), oncebox.stage($2, 'key', $3::text)";
    owner
        .execute(stage, &[&late, &small, &incompressible])
        .await?;
    has_row("outbox_held_topic").await?;
    kafka.create_topic(&late, 1, &[]).await?;
    kafka.wait_for_records(&late, 1).await?;
    has_row("outbox_held_event").await?;
    assert!(operate(&["failed", "list"]).await?.contains(&small));
    operate(&["failed", "retry", "--topic", &small]).await?;
    has_row("outbox_held_event").await?;
    operate(&[
        "failed",
        "discard",
        "--topic",
        &small,
        "--reason",
        "too large",
    ])
    .await?;
    has_row("outbox_discarded").await?;

    operate(&["status"]).await?;
    command(&logins.service, &["prune"]).await?;
    let consumer = format!("{input}-a");
    let set_aside = operate(&["failed", "list", "--consumer", &consumer]).await?;
    assert!(set_aside.contains("not this one"), "{set_aside}");
    operate(&[
        "failed",
        "discard",
        "--consumer",
        &consumer,
        "--topic",
        &input,
        "--reason",
        "unwanted",
    ])
    .await?;
    operate(&["audit", "--topic", &input, "--brokers", &kafka.brokers()]).await?;
    for (login, access) in [(&logins.relay, "relay"), (&logins.service, "inbox,outbox")] {
        let mut check = oncebox(&["check", "--access", access, "--brokers", &kafka.brokers()]);
        assert_checks_pass(check.env("DATABASE_URL", login.url())).await?;
    }
    operate(&["replay", "--topic", &input]).await?;
    let payloads: Vec<_> = kafka
        .wait_for_records(&input, 8)
        .await?
        .iter()
        .map(|r| r.text())
        .collect();
    assert_eq!(
        payloads,
        ["tokio-postgres", "sql", "deadpool", "sqlx"].repeat(2)
    );
    assert_eq!(kafka.wait_for_records(&output, 11).await?.len(), 11);
    assert!(relay.terminate().await?.success());
    for trouble in ["permission denied", "prepared statement"] {
        assert!(
            !relay.log().contains(trouble),
            "the relay had to work round: {trouble}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn s2_everything_works_through_pgbouncer() -> Result<()> {
    let owner = Postgres::shared().await?.database().await?;
    let pgbouncer = PgBouncer::builder(&owner)
        .setting("min_pool_size", "4")
        .start()
        .await?;
    let pooled = owner.via(pgbouncer.port());

    // The pooler is strict enough: a named statement is lost between transactions.
    let (mut one, other) = (pooled.connect().await?, pooled.connect().await?);
    let named = other.prepare("select").await?;
    let occupied = one.transaction().await?;
    assert!(other.execute(&named, &[]).await.is_err());
    occupied.rollback().await?;

    tokio::try_join!(
        command(&pooled, &["migrate"]),
        command(&pooled, &["migrate"])
    )?;
    let [outbox, inbox, service, relay, operator] = std::array::from_fn(|_| pooled.clone());
    exercise(&Logins {
        owner,
        outbox,
        inbox,
        service,
        relay,
        operator,
    })
    .await
}
