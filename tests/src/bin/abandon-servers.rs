//! Starts one of everything, freezes it all, and waits to be killed. For the harness's own tests.

use std::process::Command;

use anyhow::Result;
use oncebox_harness::{PgBouncer, Postgres, Process, Signal};

#[tokio::main]
async fn main() -> Result<()> {
    let postgres = Postgres::start().await?;
    let database = postgres.database().await?;
    let pgbouncer = PgBouncer::start(&database).await?;
    let session = database.connect().await?;
    let backend = session.query_one("select pg_backend_pid()", &[]).await?;
    let server = session.query("select pid from pg_stat_activity", &[]);
    let mut pids: Vec<i32> = server.await?.iter().map(|row| row.get(0)).collect();
    anyhow::ensure!(pids.contains(&backend.get(0)));

    // A child must outlive the thread that started it, and no more than the program.
    let spawn = || Process::spawn("sleep", Command::new("sleep").arg("1000"));
    let sleeper = std::thread::spawn(spawn).join().expect("no panic")?;
    for process in [&sleeper, pgbouncer.process()] {
        process.freeze()?;
        pids.push(process.pid().try_into()?);
    }
    postgres.signal(Signal::SIGSTOP)?;

    let pids: Vec<_> = pids.iter().map(i32::to_string).collect();
    println!("{} {} ready", postgres.port(), pids.join(" "));
    std::future::pending().await
}
