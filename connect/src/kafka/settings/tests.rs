//! Settings, by example and by seeded fuzzing. `tests/tests/managed` has the brokers.

use proptest::{prelude::*, test_runner::RngSeed};
use rdkafka::producer::BaseProducer;

use super::{Purpose, Role, Settings, creation_error};
use crate::error::Error;

const PROVIDER_FILE: &str = r#"# Required connection configs
bootstrap.servers=broker.invalid:9092
security.protocol=SASL_SSL
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
    username='KEY' \
    password="zq/+é=\\"x";
sasl.mechanism=PLAIN
client.dns.lookup=use_all_dns_ips
session.timeout.ms=45000
acks=all
key.serializer=org.apache.kafka.common.serialization.StringSerializer
schema.registry.url=https://registry.invalid
basic.auth.user.info=zq:zq
"#;

fn load(bytes: impl AsRef<[u8]>) -> Result<Settings, Error> {
    load_for(Purpose::Relay, bytes)
}

fn load_for(purpose: Purpose, bytes: impl AsRef<[u8]>) -> Result<Settings, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut settings = Settings::new(purpose);
    settings.load_file(file.path());
    settings.check()?;
    Ok(settings)
}

/// What the user would see, without the file's random name.
fn shown(outcome: Result<Settings, Error>) -> String {
    match outcome {
        Ok(settings) => format!("{settings:?}"),
        Err(error) => error.to_string().split_once(": ").unwrap().1.to_owned(),
    }
}

#[test]
fn reads_a_providers_file_however_it_was_saved() {
    let text = PROVIDER_FILE;
    let utf16 = format!("\u{feff}{text}");
    for bytes in [
        text.as_bytes().to_vec(),
        text.replace('\n', "\r\n").into_bytes(),
        text.replace("PLAIN\n", "plain \t\n").into_bytes(),
        text.replace("=broker.invalid:9092", " = \"broker.invalid:9092\"")
            .into_bytes(),
        text.replace('é', r"\u00e9").into_bytes(),
        format!("\u{feff}{text}").into_bytes(),
        text.chars().map(|c| c as u8).collect(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let settings = load(bytes).unwrap();
        assert_eq!(settings.get("sasl.password"), Some("zq/+é=\"x"));
        assert_eq!(
            format!("{settings:?}"),
            r#"{"bootstrap.servers": "broker.invalid:9092", "client.dns.lookup": "use_all_dns_ips", "sasl.mechanism": "PLAIN", "sasl.password": "(hidden)", "sasl.username": "KEY", "security.protocol": "SASL_SSL"}"#
        );
    }
}

#[test]
fn refuses_what_would_break_a_promise_under_any_alias() {
    for (key, value) in [
        ("acks", "1"),
        ("request.required.acks", "0"),
        ("topic.request.required.acks", "1"),
        ("enable.idempotence", "false"),
        ("enable.gapless.guarantee", "true"),
        ("transactional.id", "mine"),
        ("topic.partitioner", "random"),
        ("partitioner.class", "org.example.RoundRobin"),
        ("transaction.two.phase.commit.enable", "true"),
        ("topic.delivery.timeout.ms", "1"),
        ("message.send.max.retries", "0"),
        ("enabled_events", "0"),
        ("test.mock.num.brokers", "1"),
        ("topic.blacklist", "orders"),
    ] {
        let mut settings = Settings::default();
        settings.set(key, value);
        let error = settings.check().unwrap_err().to_string();
        assert!(error.contains(&format!("`{key}`: remove it")), "{error}");
    }
}

#[test]
fn the_users_value_beats_a_default_under_another_name() {
    let settings =
        load("queue.buffering.max.ms=7\ntopic.compression.codec=zstd\nfetch.min.bytes=2");
    let settings = settings.unwrap();
    let defaults = [("linger.ms", "0"), ("compression.codec", "lz4")];
    let producer = settings.config(Role::Producer, &defaults);
    let expected = [
        ("allow.auto.create.topics", "false"),
        ("client.id", "oncebox"),
        ("compression.type", "zstd"),
        ("linger.ms", "7"),
    ];
    assert_eq!(producer.config_map(), expected.into());
    let consumer = settings.config(Role::Reader, &[]);
    let expected = [
        ("allow.auto.create.topics", "false"),
        ("client.id", "oncebox"),
        ("fetch.min.bytes", "2"),
    ];
    assert_eq!(consumer.config_map(), expected.into());
}

#[test]
fn javas_values_keep_their_meaning() {
    let levels = "compression.gzip.level=-1\ncompression.lz4.level=9\ncompression.zstd.level=19";
    for (text, key, expected) in [
        (levels, "compression.level", None),
        (
            &format!("{levels}\ncompression.type=ZSTD"),
            "compression.level",
            Some("12"),
        ),
        ("compression.lz4.level=4", "compression.level", Some("4")),
        ("batch.size=0", "batch.size", Some("1")),
        (
            "connections.max.idle.ms=-1",
            "connections.max.idle.ms",
            Some("0"),
        ),
        (
            "max.request.size=2147483647",
            "message.max.bytes",
            Some("1000000000"),
        ),
        (
            "reconnect.backoff.ms=5000",
            "reconnect.backoff.max.ms",
            Some("5000"),
        ),
        ("client.id=", "client.id", Some("oncebox")),
        ("delivery.timeout.ms=120000", "message.timeout.ms", None),
        ("isolation.level=read_uncommitted", "isolation.level", None),
        (
            "allow.auto.create.topics=true",
            "allow.auto.create.topics",
            Some("false"),
        ),
        (
            "bootstrap.servers=kafka+ssl://a:1",
            "security.protocol",
            Some("SSL"),
        ),
        (
            "bootstrap.servers={{ HOST }}\nmetadata.broker.list=a:1",
            "bootstrap.servers",
            Some("a:1"),
        ),
    ] {
        let defaults = [
            ("client.id", "oncebox"),
            ("compression.codec", "lz4"),
            ("reconnect.backoff.max.ms", "1000"),
        ];
        let config = load(text).unwrap().config(Role::Producer, &defaults);
        assert_eq!(config.get(key), expected, "{text}");
        config.create_native_config().unwrap();
    }
    let config = load_for(Purpose::Both, "fetch.max.wait.ms=7")
        .unwrap()
        .config(Role::Reader, &[]);
    assert_eq!(config.get("fetch.wait.max.ms"), Some("7"));
}

#[test]
fn a_mistake_is_named_with_its_line_or_its_fix() {
    let sasl = "security.protocol=SASL_SSL\nsasl.mechanism";
    for (text, named) in [
        (
            "\nsecurity.protcol=SSL",
            "line 2: Kafka setting `security.protcol`",
        ),
        ("compression.type=brotli", "brotli"),
        (
            "compression.lz4.level=18",
            "`compression.lz4.level`: it must be from 1 to 17",
        ),
        ("compression.zstd.levl=3", "no such setting"),
        ("value.subject.name.stratgy=a", "no such setting"),
        ("config.providers=file", "placeholders"),
        ("client.id=a;sasl.password=b", "holds another setting"),
        (
            "bootstrap.servers=SSL://a:1\nsasl.password=b",
            "without `security.protocol`",
        ),
        ("sasl.password='quoted'", "line 1: remove the quotes"),
        ("ssl.ca.location=ca.pem", "without `security.protocol`"),
        ("security.protocol=SASL_SSL", "set `sasl.mechanism`"),
        (&format!("{sasl}=GSSAPI"), "SCRAM-SHA-512"),
        (&format!("{sasl}=PLAIN"), "sasl.jaas.config"),
        (&format!("{sasl}=OAUTHBEARER"), "file:///PATH"),
        ("sasl.oauthbearer.method=oicd", "oidc or default"),
        (
            "sasl.oauthbearer.extensions=logical cluster",
            "logicalCluster=ID",
        ),
        ("sasl.oauthbearer.assertion.file=a", "not supported"),
        (
            "sasl.jaas.config=a.IAMLoginModule required awsRoleAccessKeyId=a;",
            "awsRoleArn",
        ),
        (
            &format!("{sasl}=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=https://a/token"),
            "clientSecret",
        ),
        (
            &format!("{sasl}=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=a/token"),
            "starts with https://",
        ),
        (
            "sasl.jaas.config=a.Krb5LoginModule required;",
            "login modules",
        ),
        (
            "sasl.jaas.config=a.PlainLoginModule required\n username=a",
            "backslash",
        ),
        ("ssl.truststore.location=/no/such.p12", "/no/such.p12"),
        (r"ssl.ca.location=C:\users\ca.pem", "backslash"),
    ] {
        let error = load(text).unwrap_err().to_string();
        assert!(error.contains(named), "{text}: {error}");
    }
}

#[test]
fn a_setting_reaches_a_client_or_is_refused_or_named_on_every_way_in() {
    let given = [
        ("acks", "1"),
        ("allow.auto.create.topics", "true"),
        ("auto.offset.reset", "latest"),
        ("check.crcs", "false"),
        ("fetch.min.bytes", "2"),
        ("group.id", "g"),
        ("group.protocol", "consumer"),
        ("isolation.level", "read_uncommitted"),
        ("linger.ms", "7"),
        ("message.timeout.ms", "60000"),
        ("partition.assignment.strategy", "range"),
        ("queue.buffering.max.kbytes", "9"),
        ("sasl.oauthbearer.scope", "all"),
        ("value.serializer", "a.B"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for (purpose, roles) in [
        (Purpose::Relay, &[Role::Producer, Role::Reader][..]),
        (Purpose::Consumer, &[Role::Member]),
        (Purpose::Both, &[Role::Producer, Role::Member]),
    ] {
        for (key, value) in given {
            let (mut single, mut from_file) = (Settings::new(purpose), Settings::new(purpose));
            single.set(key, value);
            std::fs::write(&file, format!("{key}={value}")).unwrap();
            from_file.load_file(file.path());
            for (settings, named) in [
                (&single, single.without_effect().0),
                (&from_file, from_file.without_effect().1),
            ] {
                let has_it = |role: &Role| settings.config(*role, &[]).get(key) == Some(value);
                assert!(
                    roles.iter().any(has_it) || settings.check().is_err() || named == [key],
                    "{purpose:?} drops {key}"
                );
            }
        }
    }
}

#[test]
fn an_ignored_name_that_has_run_on_into_a_secret_is_not_logged() {
    let mut settings = Settings::new(Purpose::Both);
    settings.set("basic.auth.user.info:KEY:zq", "=");
    settings.set("group.id", "another-applications");
    assert_eq!(settings.without_effect().0, ["(hidden)", "group.id"]);
}

#[test]
fn a_client_that_cannot_be_created_does_not_show_its_key() {
    let settings = load("security.protocol=SSL\nssl.key.pem=zqzq").unwrap();
    let created = settings
        .config(Role::Producer, &[])
        .create::<BaseProducer>();
    let error = creation_error(created.err().unwrap()).to_string();
    assert!(
        error.contains("ssl.key.pem") && !error.contains("zq"),
        "{error}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(9092),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_file_panics_or_puts_control_characters_in_a_message(
        text in r#"(sasl\.jaas\.config=|ssl\.ca\.pem=|topic\.|acks|debug=|-----|BEGIN |\\u[0-9dé]{0,4}|[\\="';: #\n\r\x00\x1b]|.){0,16}"#,
        noise in proptest::collection::vec(any::<u8>(), 0..3),
    ) {
        let shown = shown(load([text.as_bytes(), &noise].concat()));
        prop_assert!(!shown.contains(char::is_control), "{shown:?}");
    }

    #[test]
    fn any_quoted_password_arrives_whole(secret in r#"([^\x00]|["'\\;= ]){0,20}"#) {
        let quoted = secret.replace('\\', r"\\").replace('"', r#"\""#);
        let jaas = format!(r#"a.ScramLoginModule required password="{quoted}" username=u;"#);
        let mut settings = Settings::default();
        settings.set("sasl.jaas.config", &jaas);
        settings.check_each().unwrap();
        prop_assert_eq!(settings.get("sasl.password"), Some(secret.as_str()));
    }

    #[test]
    fn no_part_of_a_badly_quoted_password_is_shown(secret in r#"(zq|zq|[\\"';=: \n]){1,10}"#) {
        for text in [
            format!("sasl.password={secret}"),
            format!("sasl.jaas.config=a.PlainLoginModule required username=u password=\"{secret}\";"),
        ] {
            let shown = shown(load(format!("security.protocol=SSL\n{text}")));
            prop_assert!(!shown.contains("zq"), "{text} gave {shown}");
        }
    }
}
