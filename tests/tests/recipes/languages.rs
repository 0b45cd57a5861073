//! The recipes for psycopg, JDBC, pgx and node-postgres, which share their ids with each other and with Rust.

use std::process::Command;

use anyhow::{Context, Result};
use oncebox_harness::{Jars, run};
use oncebox_inbox::{Inbox, Outcome};

use crate::rig::Rig;

const RECIPES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/recipes");
/// `.ci/python` makes it.
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/python/bin/python");
/// `.ci/recipes` builds it.
const GO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/go/credit");
const PGX_MODES: [&str; 5] = [
    "cache_statement",
    "cache_describe",
    "describe_exec",
    "exec",
    "simple_protocol",
];

fn script(interpreter: &str, file: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(format!("{RECIPES}/{file}"));
    command
}

#[tokio::test]
async fn all_languages_take_each_message_once_between_them() -> Result<()> {
    let rig = Rig::new().await?;
    rig.sql("create table credits (account text, cents bigint check (cents > 0))")
        .await?;
    let jars = Jars::resolve(&["org.postgresql:postgresql:42.7.7"]).await?;
    let (database, config) = (&rig.database, rig.database.config());
    let password = String::from_utf8_lossy(config.get_password().unwrap_or_default());
    let jdbc = format!(
        "jdbc:postgresql://{}/{}?user={}&password={password}",
        database.address(),
        database.name(),
        config.get_user().context("no user")?
    );
    let credit = async |language, id: &str, cents| {
        let (mut command, mut url) = (Command::new(GO), database.url());
        match language {
            "java" => command = jars.program(format!("{RECIPES}/Credit.java")).await?,
            "python" => command = script(PYTHON, "credit.py"),
            "node" => command = script("node", "node/credit.mjs"),
            mode => {
                let mark = if url.contains('?') { '&' } else { '?' };
                url += &format!("{mark}default_query_exec_mode={mode}");
            }
        }
        command
            .args([id, "ada", cents])
            .env("DATABASE_URL", url)
            .env("JDBC_URL", &jdbc)
            .env("LC_ALL", "C.UTF-8");
        let output = run(command)
            .await
            .with_context(|| format!("{language}: run .ci/python and .ci/recipes first"))?;
        anyhow::Ok(output.trim().to_owned())
    };

    let inbox = Inbox::new(database.pool(1), "billing");
    let languages = [&["python", "java", "node"][..], &PGX_MODES].concat();
    for (&first, &second) in languages.iter().zip(languages.iter().cycle().skip(1)) {
        let id = format!(r"{first}'; -- \x00 {}", "é".repeat(40));
        assert!(credit(first, &id, "-1").await.is_err());
        assert_eq!(credit(first, &id, "500").await?, "new");
        assert_eq!(
            [
                credit(first, &id, "500").await?,
                credit(second, &id, "500").await?
            ],
            ["duplicate"; 2]
        );
        assert_eq!(
            inbox.process(&id, async |_| Ok(())).await?,
            Outcome::Duplicate
        );
    }
    assert_eq!(rig.value::<i64>("select count(*) from credits").await?, 8);
    assert_eq!(
        rig.count("outbox where (topic, key, payload) = ('account-credited', 'ada', '500')")
            .await?,
        8
    );
    Ok(())
}
