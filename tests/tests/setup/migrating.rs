//! `oncebox migrate`, `oncebox sql` and the version check.

use anyhow::Result;
use oncebox_harness::{Database, Process, run, scratch_folder, unique_name};
use oncebox_migrations::{Schema, migrate};
use refinery::Migration;

use crate::{empty, failure, migrated, oncebox, until_blocked};

#[tokio::test]
async fn s1_sixteen_migrators_race_and_the_one_at_work_is_killed() -> Result<()> {
    let (database, client) = empty().await?;
    // The application's own refinery history, whose first version clashes with ours.
    let theirs = Migration::unapplied("V1__shop", "create table shop ()")?;
    client
        .batch_execute(&format!(
            "create table refinery_schema_history (version int4 primary key, name varchar(255), applied_on varchar(255), checksum varchar(255));
            insert into refinery_schema_history values (1, 'shop', '2026-01-01T00:00:00Z', '{}');
            create function stall() returns event_trigger language plpgsql as $$ begin
                if current_setting('application_name') = 'victim' then perform pg_advisory_xact_lock(1); end if;
            end $$;
            create event trigger stall on ddl_command_end when tag in ('CREATE INDEX') execute function stall();
            select pg_advisory_lock(1)",
            theirs.checksum()
        ))
        .await?;

    let victim = Process::spawn(
        "victim",
        oncebox(&database, "migrate").env("PGAPPNAME", "victim"),
    )?;
    until_blocked(&client, 1).await?;
    let others = (0..15)
        .map(|_| Process::spawn("migrator", oncebox(&database, "migrate")).map(Process::quiet));
    let others = others.collect::<Result<Vec<_>>>()?;
    until_blocked(&client, 16).await?;
    victim.kill().await?;
    client.batch_execute("select pg_advisory_unlock(1)").await?;

    for migrator in &others {
        assert!(migrator.wait().await?.success(), "{}", migrator.log());
    }
    assert_eq!(
        others
            .iter()
            .filter(|migrator| migrator.log().contains("Migrated"))
            .count(),
        1
    );
    let names = "select (select array_agg(name) from refinery_schema_history), (select array_agg(name) from oncebox.schema_history)";
    let row = client.query_one(names, &[]).await?;
    assert_eq!(
        (row.get::<_, Vec<&str>>(0), row.get::<_, Vec<&str>>(1)),
        (vec!["shop"], vec!["release_3"])
    );
    client
        .batch_execute("select oncebox.stage('t', 'k', 'v')")
        .await?;
    Ok(())
}

#[tokio::test]
async fn plain_sql_gives_the_same_database_as_migrate() -> Result<()> {
    let ((by_hand, mut client), (by_command, _)) = (empty().await?, empty().await?);
    let folder = scratch_folder("sql")?;
    let script = folder.path().join("install.sql");
    std::fs::write(
        &script,
        run(oncebox(&by_hand, "sql --schema My-Box")).await?,
    )?;
    run(by_hand.psql()?.arg("-1").arg("-f").arg(&script)).await?;
    run(oncebox(&by_command, "migrate --schema My-Box")).await?;

    let definition = async |database: &Database| {
        let dump = run(database.pg_dump()?.arg("--schema-only")).await?;
        // pg_dump writes a random key on its lines of psql commands.
        anyhow::Ok(
            dump.lines()
                .filter(|line| !line.starts_with('\\'))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    };
    assert_eq!(definition(&by_hand).await?, definition(&by_command).await?);
    assert_eq!(migrate(&mut client, &Schema::new("My-Box")?).await?, [0; 0]);
    run(oncebox(&by_hand, "status --schema My-Box")).await?;

    client
        .batch_execute(&run(oncebox(&by_hand, "sql --from 3")).await?)
        .await?;
    assert!(
        failure(&by_hand, "sql --from 4")
            .await?
            .contains("knows versions up to 3")
    );
    Ok(())
}

#[tokio::test]
async fn a_missing_old_or_too_new_schema_is_named_and_a_compatible_newer_one_is_used() -> Result<()>
{
    let (database, mut client) = empty().await?;
    assert!(
        failure(&database, "status")
            .await?
            .contains("run `oncebox migrate`")
    );
    assert_eq!(migrate(&mut client, &Schema::default()).await?, [1, 2, 3]);
    let pretend = |version, oldest| {
        format!(
            "create or replace view oncebox.schema_version as select {version} as version, {oldest} as oldest_compatible"
        )
    };

    client.batch_execute(&pretend(0, 0)).await?;
    assert!(
        failure(&database, "relay --brokers 127.0.0.1:1")
            .await?
            .contains("run `oncebox migrate`")
    );

    client.batch_execute(&pretend(4, 1)).await?;
    client
        .batch_execute("insert into oncebox.schema_history values (4, 'later', 'whenever', '7')")
        .await?;
    assert!(
        run(oncebox(&database, "migrate"))
            .await?
            .contains("up to date")
    );
    run(oncebox(&database, "status")).await?;

    client.batch_execute(&pretend(4, 4)).await?;
    for command in ["migrate", "status"] {
        assert!(
            failure(&database, command)
                .await?
                .contains("upgrade oncebox")
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_edited_history_is_an_error_and_no_panic() -> Result<()> {
    let (_, mut client) = migrated().await?;
    client
        .batch_execute(
            "update oncebox.schema_history set checksum = 'edited', applied_on = 'yesterday'",
        )
        .await?;
    let error = migrate(&mut client, &Schema::default()).await.unwrap_err();
    assert!(error.to_string().contains("history was edited"), "{error}");
    Ok(())
}

#[tokio::test]
async fn the_owner_of_a_ready_made_schema_needs_no_right_on_the_database() -> Result<()> {
    let (database, admin) = empty().await?;
    let role = unique_name("owner");
    admin
        .batch_execute(&format!("create role {role} login password 'p'"))
        .await?;
    let pool = database.as_user(&role, "p").pool(1);
    let refusal = migrate(&mut *pool.get().await?, &Schema::default())
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains("a role that owns the schema"),
        "{refusal}"
    );

    admin
        .batch_execute(&format!("create schema oncebox authorization {role}"))
        .await?;
    let task = tokio::spawn(async move {
        anyhow::Ok(migrate(&mut *pool.get().await?, &Schema::default()).await?)
    });
    assert_eq!(task.await??, [1, 2, 3]);
    Ok(())
}
