//! The recipes for psycopg and JDBC, which share their ids with each other and with Rust.

use std::process::Command;

use anyhow::{Context, Result};
use oncebox_harness::{Jars, run};
use oncebox_inbox::{Inbox, Outcome};

use crate::rig::Rig;

const RECIPES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/recipes");
/// `.ci/python` makes it.
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/python/bin/python");

#[tokio::test]
async fn python_java_and_rust_take_each_message_once_between_them() -> Result<()> {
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
        let mut command = match language {
            "java" => jars.program(format!("{RECIPES}/Credit.java")).await?,
            _ => Command::new(PYTHON),
        };
        command.args((language == "python").then(|| format!("{RECIPES}/credit.py")));
        command
            .args([id, "ada", cents])
            .env("DATABASE_URL", database.url())
            .env("JDBC_URL", &jdbc)
            .env("LC_ALL", "C.UTF-8");
        let output = run(command)
            .await
            .context("for Python, run .ci/python first")?;
        anyhow::Ok(output.trim().to_owned())
    };

    let inbox = Inbox::new(database.pool(1), "billing");
    for (first, second) in [("python", "java"), ("java", "python")] {
        let id = format!("{first}'; -- {}", "é".repeat(40));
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
    assert_eq!(rig.value::<i64>("select count(*) from credits").await?, 2);
    assert_eq!(
        rig.count("outbox where (topic, key, payload) = ('account-credited', 'ada', '500')")
            .await?,
        2
    );
    Ok(())
}
