//! TLS to Postgres, with psql as the judge.

use std::{process::Command, time::Duration};

use anyhow::{Context, Result};
use oncebox_harness::{Identity, Postgres, run, unique_name};

use crate::files::Files;
use crate::rig::oncebox;

const MODES: [&str; 6] = [
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];

#[derive(Debug, PartialEq)]
enum Verdict {
    Refused,
    Plain,
    Encrypted,
}

struct Server {
    postgres: Postgres,
    authority: Identity,
    /// Also the clients' home folder.
    files: Files,
}

impl Server {
    /// Its certificate names `localhost`, and 127.0.0.1 only as its common name.
    async fn start() -> Result<Self> {
        let authority = Identity::authority("right")?;
        let identity = authority.issue("127.0.0.1", &["localhost"])?;
        let postgres = Postgres::builder()
            .file("server.crt", identity.certificate_pem()?)
            .file("server.key", identity.key_pem()?)
            .file("root.crt", authority.certificate_pem()?)
            .setting("ssl", "on")
            .setting("ssl_ca_file", "root.crt")
            .setting("ssl_min_protocol_version", "TLSv1.3")
            .setting("log_connections", "on")
            .hba("hostnossl all only_tls,certified,bound all reject")
            .hba("hostssl all only_plain all reject")
            .hba("hostssl all certified all cert")
            .hba("hostssl all bound all scram-sha-256")
            .start()
            .await?;
        let admin = postgres.connect().await?;
        admin
            .batch_execute("set password_encryption = 'scram-sha-256'")
            .await?;
        for role in ["either", "only_tls", "only_plain", "certified", "bound"] {
            let create = format!("create role {role} login superuser password 'secret'");
            admin.batch_execute(&create).await?;
        }
        let files = Files::new()?;
        files.write("revoked.crl", authority.revoke(&identity)?)?;
        files.write(
            "other.crl",
            authority.revoke(&authority.issue("other", &[])?)?,
        )?;
        files.write("right.crt", authority.certificate_pem()?)?;
        files.write(
            "wrong.crt",
            Identity::authority("wrong")?.certificate_pem()?,
        )?;
        Ok(Self {
            postgres,
            authority,
            files,
        })
    }

    /// What became of the client's connection, by the server's log, and what a refused one said.
    async fn attempt(&self, mut client: Command, settings: &str) -> Result<(Verdict, String)> {
        let (name, port) = (unique_name("attempt"), self.postgres.port());
        client
            .current_dir(self.files.path(""))
            .env("HOME", self.files.path(""));
        client.arg(format!(
            "hostaddr=127.0.0.1 host=localhost port={port} dbname=postgres gssencmode=disable \
             application_name={name} {settings}"
        ));
        if let Err(refusal) = run(client).await {
            return Ok((Verdict::Refused, refusal.to_string()));
        }
        let log = self.postgres.log()?;
        let line = log.lines().find(|line| line.contains(&name));
        match line
            .context("the server logged no connection")?
            .contains("SSL enabled")
        {
            true => Ok((Verdict::Encrypted, String::new())),
            false => Ok((Verdict::Plain, String::new())),
        }
    }

    async fn ours(&self, settings: &str) -> Result<(Verdict, String)> {
        self.attempt(oncebox(&["migrate", "--database-url"]), settings)
            .await
    }

    /// The same, after checking that psql comes to the same verdict.
    async fn agreed(&self, settings: &str) -> Result<(Verdict, String)> {
        let mut psql = Postgres::program("psql")?;
        psql.args([
            "--no-psqlrc",
            "--no-password",
            "--command=select",
            "--dbname",
        ]);
        let (theirs, ours) = (
            self.attempt(psql, settings).await?,
            self.ours(settings).await?,
        );
        assert_eq!(
            ours.0, theirs.0,
            "{settings}\nours: {}\npsql: {}",
            ours.1, theirs.1
        );
        Ok(ours)
    }

    async fn assert_refused(&self, settings: &str, cause: &str) -> Result<()> {
        let (_, message) = self.agreed(settings).await?;
        assert!(message.contains(cause), "{settings}: {message}");
        Ok(())
    }
}

#[tokio::test]
async fn s3_every_sslmode_ends_as_it_does_for_psql() -> Result<()> {
    let server = Server::start().await?;
    let mut verdicts = Vec::new();
    for mode in MODES {
        for case in [
            "user=either",
            "user=either sslrootcert=right.crt",
            "user=either sslrootcert=wrong.crt",
            "user=either sslrootcert=right.crt host=wrong.invalid",
            "user=either sslrootcert=right.crt host=127.0.0.1",
            "user=either sslrootcert=right.crt host=127.0.0.2",
            "user=only_tls sslrootcert=right.crt",
            "user=only_tls sslrootcert=wrong.crt",
            "user=only_plain sslrootcert=right.crt",
        ] {
            verdicts.push(server.agreed(&format!("sslmode={mode} {case}")).await?.0);
        }
    }
    for verdict in [Verdict::Refused, Verdict::Plain, Verdict::Encrypted] {
        assert!(verdicts.contains(&verdict), "no case ended as {verdict:?}");
    }

    let full = "user=either sslmode=verify-full";
    let wrong_name = format!("{full} sslrootcert=right.crt host=wrong.invalid");
    server.assert_refused(&wrong_name, "check `host`").await?;
    let wrong_authority = format!("{full} sslrootcert=wrong.crt");
    server
        .assert_refused(&wrong_authority, "check `sslrootcert`")
        .await?;

    server.postgres.set("ssl", "off").await?;
    for mode in MODES {
        let settings = format!("user=either sslmode={mode} sslrootcert=right.crt");
        let refused = server.agreed(&settings).await?.0 == Verdict::Refused;
        assert_eq!(
            refused,
            mode == "require" || mode.starts_with("verify"),
            "{mode}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn s3_only_the_named_authorities_are_trusted() -> Result<()> {
    let server = Server::start().await?;
    let with_system = async |system: &str, settings: &str| {
        let mut client = oncebox(&["migrate", "--database-url"]);
        client.env("SSL_CERT_FILE", system);
        let attempt = server
            .attempt(client, &format!("user=either {settings}"))
            .await;
        attempt.map(|(verdict, _)| verdict)
    };
    assert_eq!(
        with_system("right.crt", "sslrootcert=system").await?,
        Verdict::Encrypted
    );
    assert_eq!(
        with_system("wrong.crt", "sslrootcert=system").await?,
        Verdict::Refused
    );
    let wrong_name = "sslrootcert=system host=wrong.invalid";
    assert_eq!(
        with_system("right.crt", wrong_name).await?,
        Verdict::Refused
    );
    let named = "sslmode=verify-ca sslrootcert=wrong.crt";
    assert_eq!(with_system("right.crt", named).await?, Verdict::Refused);

    // psql would go on without checking anything.
    let (_, message) = server
        .ours("user=either sslmode=require sslrootcert=typo.crt")
        .await?;
    assert!(message.contains("typo.crt"), "{message}");

    std::fs::create_dir(server.files.path(".postgresql"))?;
    server
        .files
        .write(".postgresql/root.crt", server.authority.certificate_pem()?)?;
    let in_home = server.agreed("user=either sslmode=verify-full").await?;
    assert_eq!(in_home.0, Verdict::Encrypted);
    Ok(())
}

#[tokio::test]
async fn client_certificates_and_the_other_tls_keywords_work_as_for_psql() -> Result<()> {
    let server = Server::start().await?;
    let client = server.authority.issue("certified", &[])?;
    let stranger = Identity::authority("wrong")?.issue("certified", &[])?;
    let files = &server.files;
    files.write("client.crt", client.certificate_pem()?)?;
    files.write("client.key", client.key_pem()?)?;
    files.write("client.pk8", client.key_der()?)?;
    files.write("locked.key", client.encrypted_key_pem("open")?)?;
    files.write("stranger.crt", stranger.certificate_pem()?)?;
    files.write("stranger.key", stranger.key_pem()?)?;

    let base = "user=certified sslmode=verify-full sslrootcert=right.crt";
    for accepted in [
        "sslcert=client.crt sslkey=client.key",
        "sslcert=client.crt sslkey=client.pk8",
        "sslcert=client.crt sslkey=locked.key sslpassword=open",
        "user=either sslcrl=other.crl sslsni=0",
        "user=bound password=secret channel_binding=require",
    ] {
        let (verdict, message) = server.agreed(&format!("{base} {accepted}")).await?;
        assert_eq!(verdict, Verdict::Encrypted, "{accepted}: {message}");
    }
    for (refused, cause) in [
        ("", "client certificate"),
        (
            "sslcert=client.crt sslkey=locked.key sslpassword=wrong",
            "sslpassword",
        ),
        ("sslcert=client.crt sslkey=stranger.key", "does not belong"),
        ("sslcert=stranger.crt sslkey=stranger.key", "cannot connect"),
        ("user=either sslcrl=revoked.crl", "revoked"),
        (
            "user=either ssl_max_protocol_version=TLSv1.2",
            "protocol version",
        ),
        ("user=either channel_binding=require", "channel binding"),
    ] {
        server
            .assert_refused(&format!("{base} {refused}"), cause)
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_service_builds_its_pool_from_the_string_that_the_command_takes() -> Result<()> {
    let server = Server::start().await?;
    let passwords = server
        .files
        .write("passwords", "localhost:*:postgres:bound:secret")?;
    let string = |authority: &str| {
        format!(
            "hostaddr=127.0.0.1 host=localhost port={} dbname=postgres user=bound passfile={passwords} \
             sslmode=verify-full sslrootcert={} channel_binding=require",
            server.postgres.port(),
            server.files.path(authority),
        )
    };
    let url = string("right.crt");
    run(oncebox(&["migrate", "--database-url", &url])).await?;

    let session = async |url: &str| -> Result<Vec<String>> {
        let pool = oncebox_connect::pool_builder(url)?.wait_timeout(Some(Duration::from_secs(60)));
        let facts = "select array[ssl::text, current_setting('application_name'),
                current_setting('statement_timeout'), current_setting('lock_timeout'),
                current_setting('idle_in_transaction_session_timeout')]
            from pg_stat_ssl where pid = pg_backend_pid()";
        Ok(pool
            .build()?
            .get()
            .await?
            .query_one(facts, &[])
            .await?
            .get(0))
    };
    assert_eq!(session(&url).await?, ["true", "", "0", "0", "0"]);
    let own = format!("{url} application_name=shop options='-c lock_timeout=3s'");
    assert_eq!(session(&own).await?, ["true", "shop", "0", "3s", "0"]);

    let refused = format!("{:#}", session(&string("wrong.crt")).await.unwrap_err());
    assert!(refused.contains("certificate verify failed"), "{refused}");
    let unread = oncebox_connect::pool_builder(&string("typo.crt")).unwrap_err();
    assert_eq!(unread.kind(), oncebox_connect::ErrorKind::Settings);
    assert!(unread.to_string().contains("typo.crt"), "{unread}");
    Ok(())
}
