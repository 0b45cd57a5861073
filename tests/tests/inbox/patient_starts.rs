//! Whatever lives long waits at its start for what will pass, and fails at once for what will not.

use anyhow::{Result, ensure};
use oncebox_harness::{
    Database, Process, Proxy, Signal, eventually, free_port, scratch_folder, unique_name,
};
use oncebox_inbox::{Consumer, Inbox};

use crate::{
    script,
    world::{Db, Running, World, numbered},
};

/// Postgres as a role of its own meets it, through a proxy.
struct Way<'a> {
    db: &'a Db,
    role: String,
    proxy: Proxy,
}

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Silent,
    Down,
    Full,
    ReadOnly,
}

impl Trouble {
    /// How a log or `/health` names it.
    fn words(self) -> &'static str {
        match self {
            Self::Silent => "no answer",
            Self::Down => "cannot connect",
            Self::Full => "too many connections",
            Self::ReadOnly => "read-only",
        }
    }
}

impl<'a> Way<'a> {
    async fn to(db: &'a Db) -> Result<Self> {
        let (role, proxy) = (unique_name("role"), Proxy::to(db.database.port())?);
        db.execute(&format!(
            "create role {role} login password 'made-up'; grant usage on schema oncebox to {role};
             grant all on all tables in schema oncebox, public to {role};
             grant all on all sequences in schema oncebox to {role}"
        ))
        .await?;
        Ok(Self { db, role, proxy })
    }

    async fn set(&self, trouble: Option<Trouble>) -> Result<()> {
        let (role, is_read_only) = (&self.role, matches!(trouble, Some(Trouble::ReadOnly)));
        let limit = matches!(trouble, Some(Trouble::Full)) as i32 - 1;
        let sql = format!(
            "alter role {role} connection limit {limit};
             alter role {role} set default_transaction_read_only = {is_read_only}"
        );
        self.db.execute(&sql).await?;
        match trouble {
            Some(Trouble::Silent) => self.proxy.swallow(),
            Some(Trouble::Down) => self.proxy.refuse(),
            _ => self.proxy.restore(),
        }
        self.proxy.cut();
        Ok(())
    }

    fn database(&self) -> Database {
        let database = self.db.database.via(self.proxy.port());
        database.as_user(&self.role, "made-up")
    }

    fn url(&self) -> String {
        format!("{}?connect_timeout=2", self.database().url())
    }

    fn spawn(&self, world: &World<'_>, words: &str) -> Result<Process> {
        let mut command = world.command(words);
        command.env("DATABASE_URL", self.url());
        Process::spawn("oncebox", command)
    }
}

async fn health_is(process: &Process, port: u16, status: u16, words: &str) -> Result<()> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let check = || async {
        let reply = client.get(format!("http://127.0.0.1:{port}/health"));
        let reply = reply.send().await?;
        let (code, text) = (reply.status(), reply.text().await?);
        ensure!(code == status && text.contains(words), "{code} {text}");
        Ok(true)
    };
    (process.wait_until(&format!("health names {words:?}"), check)).await
}

async fn stops_on_ctrl_c(process: &Process) -> Result<()> {
    process.signal(Signal::SIGINT)?;
    ensure!(process.wait().await?.success(), "{}", process.log());
    Ok(())
}

async fn dedup_and_the_relay_wait_out(trouble: Trouble) -> Result<()> {
    let world = World::new(1).await?;
    let (way, to) = (Way::to(&world.db).await?, world.kafka.topic(1).await?);
    world.produce(numbered(1, 0..3)).await?;
    way.set(Some(trouble)).await?;
    let waiting = async |words: &str| {
        let port = free_port()?;
        let process = way.spawn(&world, &format!("{words} --listen 127.0.0.1:{port}"))?;
        process.wait_for_log(trouble.words()).await?;
        health_is(&process, port, 503, trouble.words()).await?;
        anyhow::Ok((process, port))
    };
    let dedup = format!("dedup --from TOPIC --to {to} --id header:id");
    let ((dedup, port), (second, _), (relay, _)) =
        tokio::try_join!(waiting(&dedup), waiting(&dedup), waiting("relay"))?;
    tokio::try_join!(stops_on_ctrl_c(&second), stops_on_ctrl_c(&relay))?;
    way.set(None).await?;
    world.kafka.wait_for_records(&to, 3).await?;
    health_is(&dedup, port, 200, "leading").await?;
    stops_on_ctrl_c(&dedup).await
}

#[tokio::test]
async fn dedup_and_the_relay_wait_for_postgres_and_say_why() -> Result<()> {
    use Trouble::{Down, Full, ReadOnly, Silent};
    let all = [Silent, Down, Full, ReadOnly].map(dedup_and_the_relay_wait_out);
    futures_util::future::try_join_all(all).await.map(drop)
}

#[tokio::test]
async fn dedup_a_fleet_and_the_console_start_without_either_server() -> Result<()> {
    let world = World::new(1).await?;
    let (way, folder) = (Way::to(&world.db).await?, scratch_folder("fleet")?);
    let file = folder.path().join("outboxes.toml");
    let list = format!(
        "fleet = 'f'\n[[outbox]]\nname = 'o'\ndatabase_url = '{}'",
        way.url()
    );
    std::fs::write(&file, list)?;
    let no_kafka = Proxy::to(free_port()?)?;
    let start = |words: &str| {
        let (port, brokers) = (free_port()?, no_kafka.address());
        let words = format!("{words} --brokers {brokers} --listen 127.0.0.1:{port}");
        anyhow::Ok((way.spawn(&world, &words)?, port))
    };
    way.set(Some(Trouble::Full)).await?;
    let (fleet, fleets_port) = start(&format!("relay --outboxes {}", file.display()))?;
    let (console, _) = start("console")?;
    let (dedup, port) = start("dedup --from TOPIC --to copy --id key --timeout 1s")?;
    console.wait_for_log("The console is at").await?;
    health_is(&fleet, fleets_port, 503, "").await?;
    health_is(&dedup, port, 503, Trouble::Full.words()).await?;
    way.set(None).await?;
    health_is(&dedup, port, 503, "Kafka").await?;
    let all = [&fleet, &console, &dedup].map(stops_on_ctrl_c);
    futures_util::future::try_join_all(all).await.map(drop)
}

#[tokio::test]
async fn what_will_not_pass_ends_dedup_at_its_start() -> Result<()> {
    let world = World::new(1).await?;
    let way = Way::to(&world.db).await?;
    let fails = async |flags: &str, code, cause: &str| {
        let words = format!("dedup --from TOPIC --id key {flags}");
        let process = way.spawn(&world, &words)?.quiet();
        assert_eq!(process.wait().await?.code(), Some(code));
        assert!(process.log().contains(cause), "{}", process.log());
        anyhow::Ok(())
    };
    fails("--to copy --schema absent", 1, "migrate").await?;
    let stranger = world.db.database.as_user("nobody", "wrong").url();
    fails(&format!("--to copy --database-url {stranger}"), 2, "nobody").await?;
    let revoke = format!("revoke insert on oncebox.outbox from {}", way.role);
    world.db.execute(&revoke).await?;
    fails("--to copy", 1, "permission denied").await?;
    way.set(Some(Trouble::Down)).await?;
    fails("--to no+spaces", 2, "--to").await
}

#[tokio::test]
async fn dedup_is_unhealthy_while_it_can_publish_but_not_read() -> Result<()> {
    let (world, port) = (World::new(1).await?, free_port()?);
    let from = unique_name("absent");
    let words = format!("dedup --from {from} --to TOPIC --id key --listen 127.0.0.1:{port}");
    let dedup = Process::spawn("dedup", world.command(&words))?;
    health_is(&dedup, port, 503, "does not exist").await?;
    stops_on_ctrl_c(&dedup).await
}

async fn a_consumer_waits_out(trouble: Trouble) -> Result<()> {
    let world = World::new(1).await?;
    let way = Way::to(&world.db).await?;
    world.produce(numbered(1, 0..3)).await?;
    way.set(Some(trouble)).await?;
    let inbox = Inbox::new(way.database().pool(4), &world.db.name);
    let consumer: Consumer = world.consumer_on(inbox).build(script::handle)?;
    let health = consumer.health();
    let waiting = async || {
        let running = Running::start(consumer.clone());
        let cause = match trouble {
            // The pool is the test's own, and has its own words for these.
            Trouble::Silent | Trouble::Down => "",
            _ => trouble.words(),
        };
        eventually("it names the cause", || async {
            let problem = health.problem().expect("it has not started");
            ensure!(problem.contains("waiting for Postgres"), "{problem}");
            Ok(problem.contains(cause))
        })
        .await?;
        anyhow::Ok(running)
    };
    waiting().await?.stop().await?;
    let running = waiting().await?;
    way.set(None).await?;
    world.wait_for_commit(3).await?;
    eventually("it is healthy", || async { Ok(health.problem().is_none()) }).await?;
    running.stop().await
}

#[tokio::test]
async fn a_consumer_is_unhealthy_and_names_the_cause_until_it_has_started() -> Result<()> {
    use Trouble::{Down, Full, ReadOnly, Silent};
    let all = [Silent, Down, Full, ReadOnly].map(a_consumer_waits_out);
    futures_util::future::try_join_all(all).await.map(drop)
}
