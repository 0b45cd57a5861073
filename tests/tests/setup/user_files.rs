//! Files and variables that are empty, endless or spelled in another way.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use oncebox_harness::{Database, Postgres, Process, run, scratch_folder};

use crate::migrated;

/// Runs a line of shell, in which `oncebox` is the command. The `PG*` variables lead to `database`, so
/// a command that falls back on them succeeds. One that reads without end runs out of memory.
fn shell(database: &Database, folder: &Path, line: &str) -> Command {
    let line = line.replace("oncebox ", "exec \"$0\" ");
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", &format!("set -a; ulimit -d 400000; {line}")])
        .arg(env!("CARGO_BIN_EXE_oncebox-under-test"))
        .current_dir(folder)
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("PGHOST", "127.0.0.1")
        .env("PGPORT", database.port().to_string())
        .env("PGUSER", database.config().get_user().unwrap_or_default())
        .env("PGDATABASE", database.name())
        .env("URL", database.url());
    command
}

/// Each line must exit with an error that has its text.
async fn expect_refusals(database: &Database, folder: &Path, cases: &[(&str, &str)]) -> Result<()> {
    let mut wrong = Vec::new();
    for (line, expected) in cases {
        let process = Process::spawn("oncebox", shell(database, folder, line))?.quiet();
        if process.wait().await?.success() || !process.log().contains(expected) {
            wrong.push(format!("{line}: {}", process.log()));
        }
    }
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

#[tokio::test]
async fn a_file_without_end_is_refused_by_its_name() -> Result<()> {
    let ((database, _), folder) = (migrated().await?, scratch_folder("files")?);
    let (small, large) = (
        "/dev/zero\": it is over 1 MiB",
        "/dev/zero\": it is over 32 MiB",
    );
    #[rustfmt::skip]
    let cases = [
        ("oncebox migrate --database-url-file /dev/zero", small),
        ("oncebox migrate --database-password-file /dev/zero", small),
        ("oncebox relay --kafka-password-file /dev/zero", small),
        ("oncebox relay --kafka-config /dev/zero", "/dev/zero: it is over 1 MiB"),
        ("oncebox console --listen 127.0.0.1:0 --secret-file /dev/zero", small),
        ("oncebox migrate --outboxes /dev/zero", large),
        ("PGSERVICE=shop PGSERVICEFILE=/dev/zero oncebox migrate", large),
        ("PGSSLROOTCERT=/dev/zero oncebox migrate", large),
        ("PGSSLCERT=/dev/zero oncebox migrate", large),
        ("oncebox relay --brokers 127.0.0.1:$PGPORT -X ssl.truststore.location=/dev/zero", large),
    ];
    expect_refusals(&database, folder.path(), &cases).await
}

#[tokio::test]
async fn what_is_empty_is_named_and_leads_to_no_other_host() -> Result<()> {
    let ((database, _), folder) = (migrated().await?, scratch_folder("files")?);
    let write = |name, text: &str| fs::write(folder.path().join(name), text);
    write("none", "")?;
    write("blank", "\u{feff} \r\n")?;
    write("quotes", "\"\"\n")?;
    let fleet = |keys: &str| format!("fleet = 'f'\n[[outbox]]\nname = 'a'\n{keys}");
    let url = format!("database_url = '{}'", database.url());
    write("no-url", &fleet("database_url_file = 'none'"))?;
    write("no-kafka", &fleet(&format!("{url}\nkafka_config = 'none'")))?;
    write("no-brokers", &fleet(&format!("{url}\nbrokers = ''")))?;
    write("pg_service.conf", "[shop]\n")?;
    #[rustfmt::skip]
    let cases = [
        ("oncebox migrate --database-url-file none", "\"none\": it is empty"),
        ("oncebox migrate --database-url-file blank", "\"blank\": it is empty"),
        ("oncebox migrate --database-url-file quotes", "string is empty"),
        ("oncebox migrate --database-password-file none", "\"none\": it is empty"),
        ("oncebox relay --kafka-password-file blank", "\"blank\": it is empty"),
        ("oncebox console --listen 127.0.0.1:0 --secret-file none", "\"none\": it is empty"),
        ("oncebox migrate --outboxes no-url", "\"none\": it is empty"),
        ("oncebox migrate --database-url ' '", "string is empty"),
        ("DATABASE_URL= oncebox migrate", "DATABASE_URL is empty"),
        ("DATABASE_URL_FILE= oncebox migrate", "DATABASE_URL_FILE is empty"),
        ("ONCEBOX_SCHEMA= oncebox migrate", "ONCEBOX_SCHEMA is empty"),
        ("ONCEBOX_CREATE_TOPICS= oncebox relay", "ONCEBOX_CREATE_TOPICS is empty"),
        ("PGSERVICE=shop PGSERVICEFILE=absent PGSYSCONFDIR=. oncebox migrate", "\"absent\""),
        // If these were taken, the command would still end before it connects: it lacks brokers.
        ("PGHOST= PGDATABASE= oncebox relay", "no database"),
        ("oncebox relay --kafka-config none", "none is empty"),
        ("oncebox relay --outboxes no-kafka --outbox a", "\"none\": it is empty"),
        ("oncebox relay --outboxes no-brokers --outbox a", "line 2: the list of Kafka brokers is empty"),
    ];
    expect_refusals(&database, folder.path(), &cases).await?;
    for line in [
        "oncebox migrate",
        "KAFKA_BROKERS= oncebox status",
        "DATABASE_PASSWORD_COMMAND= PGPASSFILE=/dev/null oncebox migrate",
        "echo $URL >url; DATABASE_URL= oncebox migrate --database-url-file url",
    ] {
        run(shell(&database, folder.path(), line)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_password_is_found_or_its_lack_explained() -> Result<()> {
    let hba = "host all app 127.0.0.1/32 scram-sha-256";
    let postgres = Postgres::builder().hba(hba).start().await?;
    let (database, folder) = (postgres.database().await?, scratch_folder("files")?);
    let create = "set password_encryption = 'scram-sha-256'; create role app superuser login password 's3cret'";
    database.connect().await?.batch_execute(create).await?;
    let database = database.as_user("app", "unused");

    let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes);
    let utf16 = "\u{feff}s3cret\r\n".encode_utf16();
    write(
        "powershell",
        &Vec::from_iter(utf16.flat_map(u16::to_le_bytes)),
    )?;
    write("notepad", "\u{feff}*:*:*:app:s3cret\r\n".as_bytes())?;
    let others = "other:5432:shop:app:its-password\n".repeat(100_000);
    write("long", format!("{others}*:*:*:app:s3cret").as_bytes())?;
    write("others", others.as_bytes())?;
    write("none", b"")?;
    write("blank-line", b"s3cret\n  \n")?;
    write("padded", b"*:*:*:app:s3cret \n")?;
    write("unfilled", b"*:*:*:app:")?;
    write("cmd", b"s3cret \r\n")?;
    let mut wrong = Vec::new();
    for line in [
        "oncebox migrate --database-password-file powershell",
        "oncebox migrate --database-password-file blank-line",
        "PGPASSFILE=notepad oncebox migrate",
        "PGPASSFILE=long oncebox migrate",
        // The child keeps the command's output open until oncebox has ended.
        "oncebox migrate --database-password-command 'echo s3cret; tail -f /dev/null --pid $PPID &'",
    ] {
        wrong.extend(run(shell(&database, folder.path(), line)).await.err());
    }
    #[rustfmt::skip]
    let cases = [
        ("PGPASSFILE=none oncebox migrate", "\"none\": it is empty"),
        ("PGPASSFILE=unfilled oncebox migrate", "has an empty password"),
        ("oncebox migrate --database-password-file cmd", "white space"),
        ("PGPASSFILE=padded oncebox migrate", "white space"),
        ("oncebox relay --kafka-password-file cmd", "white space"),
        ("PGPASSFILE=others oncebox migrate", "\"others\": it has no line for 127.0.0.1:"),
        ("PGPASSFILE=/dev/zero oncebox migrate", "\"/dev/zero\": it is over 32 MiB"),
        ("oncebox migrate --database-password-command echo", "it is empty"),
        ("oncebox migrate --database-password-command 'cat /dev/zero; sleep 600'", "one line"),
    ];
    wrong.extend(
        expect_refusals(&database, folder.path(), &cases)
            .await
            .err(),
    );
    ensure!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

#[tokio::test]
async fn a_boolean_is_taken_in_each_usual_spelling() -> Result<()> {
    let ((database, _), folder) = (migrated().await?, scratch_folder("files")?);
    let mut lines = Vec::new();
    for (yes, no) in [("1", "0"), ("True", "FALSE"), ("yes", "no"), ("on", "off")] {
        // Each gets as far as a later mistake.
        lines.push((
            format!(
                "ONCEBOX_CONSOLE_ALLOW_ACTIONS={yes} ONCEBOX_CONSOLE_NO_PAYLOADS={no} ONCEBOX_LOG_FORMAT=JSON \
                 oncebox console --listen 127.0.0.1:0 --host ops"
            ),
            "needs a login",
        ));
        lines.push((
            format!(
                "ONCEBOX_CREATE_TOPICS={yes} DATABASE_IAM={no} ONCEBOX_DELIVERY=Exactly-Once oncebox relay"
            ),
            "KAFKA_BROKERS",
        ));
        lines.push((
            format!(
                "printf \"fleet = 'f'\n[defaults]\ncreate_topics = '{yes}'\ndatabase_iam = '{no}'\n[[outbox]]\" >list; \
                 oncebox migrate --outboxes list"
            ),
            "needs a `name`",
        ));
    }
    let cases = Vec::from_iter(lines.iter().map(|(line, text)| (line.as_str(), *text)));
    expect_refusals(&database, folder.path(), &cases).await
}
