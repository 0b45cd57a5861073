//! Finding the server and the password: several hosts, variables, files and sockets.

use std::net::TcpListener;

use anyhow::Result;
use oncebox_harness::{Kafka, Postgres, Process, Replication, free_port, run};

use crate::files::Files;
use crate::rig::oncebox;

#[tokio::test]
async fn of_several_hosts_the_relay_follows_the_writable_one() -> Result<()> {
    let primary = Postgres::start().await?;
    let database = primary.database().await?;
    let replica = primary.replica(Replication::Synchronous).await?;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let url = format!(
        "postgres://postgres@127.0.0.1:{},{},{},{}/{}?connect_timeout=2",
        free_port()?,
        silent.local_addr()?,
        replica.address(),
        primary.address(),
        database.name(),
    );
    run(oncebox(&["migrate", "--database-url", &url])).await?;

    let kafka = Kafka::shared().await?;
    let topic = kafka.topic(1).await?;
    let relay = oncebox(&[
        "relay",
        "--database-url",
        &url,
        "--brokers",
        &kafka.brokers(),
    ]);
    let _relay = Process::spawn("relay", relay)?;
    let stage = "select oncebox.stage($1, 'key', $2::text)";
    database
        .connect()
        .await?
        .execute(stage, &[&topic, &"before"])
        .await?;
    kafka.wait_for_records(&topic, 1).await?;

    primary.crash().await?;
    replica.promote().await?;
    let promoted = database.via(replica.port()).connect().await?;
    promoted.execute(stage, &[&topic, &"after"]).await?;
    let records = kafka.wait_for_records(&topic, 2).await?;
    assert_eq!(
        records.iter().map(|r| r.text()).collect::<Vec<_>>(),
        ["before", "after"]
    );
    Ok(())
}

#[tokio::test]
async fn variables_and_files_fill_in_what_the_string_leaves_out() -> Result<()> {
    let postgres = Postgres::builder()
        .setting("unix_socket_directories", "/tmp")
        .hba("host all app all md5")
        .start()
        .await?;
    let database = postgres.database().await?;
    let create = "create role app login superuser password 'p@ss: word'";
    database.connect().await?.batch_execute(create).await?;
    let (name, port, home) = (database.name(), postgres.port().to_string(), Files::new()?);
    let migrate = async |string: &str, variables: &[(&str, &str)]| {
        let mut command = oncebox(&["migrate"]);
        if !string.is_empty() {
            command.env("DATABASE_URL", string);
        }
        run(command
            .env("HOME", home.path(""))
            .envs(variables.iter().copied()))
        .await
    };
    let refusal = async |string: &str| migrate(string, &[]).await.unwrap_err().to_string();

    let server = [
        ("PGHOST", "localhost"),
        ("PGPORT", &port),
        ("PGUSER", "app"),
        ("PGDATABASE", name),
    ];
    migrate("", &[&server[..], &[("PGPASSWORD", "p@ss: word")]].concat()).await?;
    database
        .connect()
        .await?
        .batch_execute("select from oncebox.outbox")
        .await?;
    migrate(
        &format!("host=/tmp port={port} user=app dbname={name} sslmode=require"),
        &[],
    )
    .await?;

    let url = format!("postgres://app@localhost:{port}/{name}");
    assert!(refusal(&url).await.contains("PGPASSWORD"));
    let wrong = refusal(&url.replace("app@", "app:hunter2@")).await;
    assert!(
        wrong.contains("password authentication failed") && !wrong.contains("hunter2"),
        "{wrong}"
    );

    home.write(".pgpass", format!(r"localhost:{port}:*:app:p@ss\: word"))?;
    migrate(&url, &[]).await?;
    assert!(
        refusal(&format!("{url}_typo"))
            .await
            .contains("does not exist")
    );
    home.write(
        ".pg_service.conf",
        format!("[shop]\nhost=localhost\nport={port}\nuser=app\ndbname={name}"),
    )?;
    migrate("service=shop", &[]).await?;
    migrate("", &[("PGSERVICE", "shop")]).await.map(drop)
}

#[tokio::test]
async fn a_relay_waits_for_a_server_but_not_for_a_missing_database() -> Result<()> {
    let brokers = Kafka::shared().await?.brokers();
    let relay = |url: String| {
        Process::spawn(
            "relay",
            oncebox(&["relay", "--database-url", &url, "--brokers", &brokers]),
        )
    };
    let database = Postgres::shared().await?.database().await?;
    let waiting = relay(database.via(free_port()?).url())?;
    waiting.wait_for_log("will keep trying").await?;

    let mistaken = relay(database.url() + "_typo")?;
    assert!(!mistaken.wait().await?.success());
    assert!(mistaken.log().contains("does not exist"));
    assert_eq!(waiting.exit_status(), None);
    Ok(())
}
