//! Settings and addresses as other clients and platforms spell them.

use std::collections::BTreeSet;

use anyhow::Result;
use oncebox_harness::{Jars, Process, run, scratch_folder};
use oncebox_inbox::{Consumer, Inbox};
use oncebox_relay::Relay;

use crate::rig::Rig;

const SECRET: &str = "Made1up";

#[tokio::test]
async fn every_setting_of_javas_clients_is_accepted_at_its_default() -> Result<()> {
    let rig = Rig::new().await?;
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/relay/ClientDefaults.java"
    );
    let listing = run(Jars::kafka().await?.program(source).await?).await?;
    let (mut settings, mut file) = (BTreeSet::new(), String::new());
    for line in listing.lines() {
        let mut columns = line.split('\t').skip(1);
        let name = columns.next().unwrap_or_default();
        let default = columns.next();
        // A client logs a setting without a default as `null`, and a file leaves it empty.
        settings
            .extend([default.unwrap_or("null"), default.unwrap_or("")].map(|value| (name, value)));
        file += &format!("{name}={}\n", default.unwrap_or_default());
    }
    assert!(settings.len() > 140, "{listing}");
    let refused = settings.into_iter().filter_map(|(name, value)| {
        let builder = Relay::builder(rig.database.url(), rig.kafka.brokers());
        let error = builder.kafka_setting(name, value).build().err()?;
        Some(format!("{name}={value}: {error}"))
    });
    assert_eq!(refused.collect::<Vec<_>>(), [""; 0]);

    file += "value.subject.name.strategy=io.confluent.kafka.serializers.subject.TopicNameStrategy\n\
             schema.registry.url=http://127.0.0.1:1\n";
    let folder = scratch_folder("settings")?;
    let path = folder.path().join("client.properties");
    std::fs::write(&path, file)?;
    let flags = format!("--kafka-config {}", path.display());
    let (topic, copies) = (rig.kafka.topic(3).await?, rig.kafka.topic(3).await?);
    let typo = rig.kafka.topic_name();
    rig.stage(&typo, 0..1).await?;
    rig.stage(&topic, 0..2000).await?;
    // Its successor has to read the marker, past an aborted batch.
    rig.struck_relay(
        "SIGKILL:marked:2",
        &format!("{flags} --lease 1s --batch-events 500"),
    )
    .await?;
    let relay = rig.relay(&format!("{flags} -X compression.type=zstd"))?;
    rig.expect_once(&topic, 2000).await?;
    let audit = rig.json(&format!("audit --topic {topic} {flags}")).await?;
    assert_eq!(audit["records"], 2000);
    relay.terminate().await?;

    let dedup = format!(
        "dedup --from {topic} --to {copies} --id header:id --delivery at-least-once {flags}"
    );
    let _dedup = Process::spawn("dedup", rig.command(&dedup))?;
    rig.kafka.wait_for_records(&copies, 2000).await?;
    rig.expect_once(&copies, 2000).await?;
    assert!(!rig.kafka.topic_exists(&typo).await?);
    Ok(())
}

#[tokio::test]
async fn addresses_work_with_the_schemes_that_platforms_give_them() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let schemes = [
        ("kafka", "postgis"),
        ("PLAINTEXT", "ecto"),
        ("tcp", "postgresql+asyncpg"),
    ];
    for (number, (kafka, postgres)) in (0..).zip(schemes) {
        let url = rig.database.url().replacen("postgres", postgres, 1);
        let _relay = rig.relay(&format!(
            "--lease 1s --database-url {url} --brokers {kafka}://{}",
            rig.kafka.brokers()
        ))?;
        rig.stage(&topic, number..number + 1).await?;
        rig.expect_once(&topic, number + 1).await?;
    }

    let builder = |brokers: String| {
        let inbox = Inbox::new(rig.database.pool(2), topic.as_str());
        Consumer::builder(inbox, brokers).topic(&topic)
    };
    let consumer =
        builder(format!("kafka://{}", rig.kafka.brokers())).build(async |_, _| Ok(()))?;
    let handled = async {
        let all = "(select count(*) = 3 from oncebox.inbox)";
        rig.until(all).await.expect("the consumer reads the topic");
    };
    consumer.run(handled).await?;
    for (brokers, named) in [
        (
            format!("Endpoint=sb://127.0.0.1/;SharedAccessKey={SECRET}"),
            "`sb://`",
        ),
        (
            format!("kafka://app:{SECRET}@127.0.0.1:1"),
            "user or password",
        ),
        ("kafka+ssl://127.0.0.1:1".to_owned(), "`kafka+ssl://`"),
    ] {
        let builder = builder(brokers).kafka_setting("security.protocol", "plaintext");
        let error = builder
            .build(async |_, _| Ok(()))
            .err()
            .map(|error| error.to_string());
        assert!(
            error
                .as_ref()
                .is_some_and(|e| e.contains(named) && !e.contains(SECRET)),
            "{error:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_string_in_the_wrong_form_or_place_exits_with_2_and_is_not_shown() -> Result<()> {
    let rig = Rig::new().await?;
    let url = format!("postgres://app:{SECRET}@127.0.0.1:1/shop");
    let ado = format!("Host=127.0.0.1;Port=1;Username=app;Password={SECRET}");
    for (arguments, named) in [
        (format!("status --database-url {ado}"), "ADO.NET"),
        (
            format!("check --database-url DATABASE_URL={url}"),
            "DATABASE_URL=",
        ),
        (
            format!("relay --database-url mysql://app:{SECRET}@127.0.0.1:1"),
            "`mysql://`",
        ),
        (format!("migrate {url}"), "place 2"),
        (url.clone(), "place 1"),
        (
            format!("migrate --database-url host=127.0.0.1 password={SECRET}"),
            "quotes",
        ),
        (format!("relay -X sasl.password {SECRET}"), "place 4"),
        (format!("status --schema {url}"), "--schema"),
        (format!("status --json={url}"), "--json"),
        (
            format!("status --database-url-file {url}"),
            "--database-url-file",
        ),
        (
            format!("status --database-password-file {SECRET}"),
            "--database-password-file",
        ),
        (
            format!("relay --kafka-config sasl.password={SECRET}"),
            "file of Kafka settings",
        ),
        (
            format!("relay -X security.protocol=SSL,sasl.password={SECRET}"),
            "its own line",
        ),
        (format!("relay --brokers {url}"), "`postgres://`"),
        (
            format!("relay --brokers app:{SECRET}@127.0.0.1:1"),
            "user or password",
        ),
        (
            format!("check --brokers Endpoint=sb://127.0.0.1/;SharedAccessKey={SECRET}"),
            "`sb://`",
        ),
        (
            "audit --topic t --brokers https://127.0.0.1:1".to_owned(),
            "`https://`",
        ),
        (
            "relay --brokers SASL_SSL://127.0.0.1:1 -X security.protocol=SSL".to_owned(),
            "`SASL_SSL://`",
        ),
        ("stauts".to_owned(), "'status'"),
        ("status --jsn".to_owned(), "'--jsn'"),
    ] {
        let output = rig.fails(2, &arguments).await?;
        assert!(
            output.contains(named) && !output.contains(SECRET),
            "{arguments}: {output}"
        );
    }

    let mut help = rig.command("relay --help");
    for variable in [
        "DATABASE_URL",
        "DATABASE_URL_FILE",
        "DATABASE_PASSWORD_FILE",
        "KAFKA_BROKERS",
        "KAFKA_CONFIG",
        "KAFKA_PASSWORD_FILE",
    ] {
        help.env(variable, SECRET);
    }
    assert!(!run(help).await?.contains(SECRET));
    Ok(())
}
