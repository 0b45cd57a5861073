//! Help, completions, secrets from files, and exit codes.

use anyhow::Result;
use oncebox_harness::{Postgres, Process, run, scratch_folder};

use crate::{empty, oncebox};

#[tokio::test]
async fn every_command_is_in_the_reference_and_the_completions() -> Result<()> {
    let (database, _) = empty().await?;
    let help = run(oncebox(&database, "--help")).await?;
    let listing = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands: Vec<_> = listing
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    assert!(commands.contains(&"relay"), "{help}");
    let completions = run(oncebox(&database, "completions fish")).await?;
    for command in commands {
        assert!(
            completions.contains(&format!("-a \"{command}\"")),
            "{command}"
        );
        assert!(
            include_str!("../../../docs/reference/commands.md").contains(&format!("`{command}")),
            "{command}"
        );
        let help = run(oncebox(&database, &format!("{command} --help"))).await?;
        assert!(
            help.contains("Example") && !help.contains(database.name()),
            "{help}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn secrets_come_from_files_and_a_wrong_one_is_not_shown() -> Result<()> {
    let postgres = Postgres::builder()
        .hba("host all app 127.0.0.1/32 scram-sha-256")
        .start()
        .await?;
    let database = postgres.database().await?;
    let create = "set password_encryption = 'scram-sha-256'; create role app superuser login password ' s3cret#'";
    database.connect().await?.batch_execute(create).await?;
    let folder = scratch_folder("secrets")?;
    std::fs::write(
        folder.path().join("url"),
        database.as_user("app", "wr0ng").url() + "\n",
    )?;
    std::fs::write(folder.path().join("password"), "\u{feff} s3cret#\r\n")?;

    let refused = Process::spawn(
        "migrate",
        oncebox(&database, "migrate --database-url-file url").current_dir(&folder),
    )?;
    assert_eq!(refused.wait().await?.code(), Some(2));
    assert!(refused.log().contains("password") && !refused.log().contains("wr0ng"));
    run(oncebox(
        &database,
        "migrate --database-url-file url --database-password-file password",
    )
    .current_dir(&folder))
    .await?;
    Ok(())
}

#[tokio::test]
async fn a_wrong_setting_exits_with_2_and_names_the_fix() -> Result<()> {
    let (database, _) = empty().await?;
    let cases = [
        ("relay", "KAFKA_BROKERS"),
        ("relay --brokers 127.0.0.1:1 --lease 5", "--lease"),
        (
            "relay --brokers 127.0.0.1:1 --lease 10ms",
            "between 1s and 1h",
        ),
        ("relay --brokers 127.0.0.1:1 --batch-bytes 2GiB", "1 GiB"),
        ("relay --brokers 127.0.0.1:1 --name a/b", "ASCII letters"),
        ("relay --brokers 127.0.0.1:1 -X acks", "KEY=VALUE"),
        ("migrate --schema a.b", "cannot name a schema"),
    ];
    for (arguments, fix) in cases {
        let process = Process::spawn(arguments, oncebox(&database, arguments))?.quiet();
        assert_eq!(process.wait().await?.code(), Some(2), "{}", process.log());
        assert!(process.log().contains(fix), "{}", process.log());
    }
    Ok(())
}
