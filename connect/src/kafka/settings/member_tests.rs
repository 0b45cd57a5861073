//! What a member takes, ignores and refuses, as a single setting and from a file.

use rdkafka::ClientConfig;

use super::{Purpose, Role, Settings};
use crate::error::Error;

fn build(file: Option<&str>, settings: &[(&str, &str)]) -> Result<ClientConfig, Error> {
    let path = tempfile::NamedTempFile::new().unwrap();
    let mut given = Settings::new(Purpose::Consumer);
    given.set("bootstrap.servers", "localhost:1");
    if let Some(text) = file {
        std::fs::write(&path, text).unwrap();
        given.load_file(path.path());
    }
    for (key, value) in settings {
        given.set(key, value);
    }
    Ok(given.for_group("billing")?.consumer_config(Role::Member))
}

fn config(key: &str, value: &str) -> Result<ClientConfig, Error> {
    build(None, &[(key, value)])
}

#[test]
fn settings_that_would_break_a_promise_are_refused_under_every_alias() {
    for (name, value) in [
        ("enable.auto.commit", "true"),
        ("auto.commit.enable", "true"),
        ("topic.auto.commit.enable", "true"),
        ("topic.enable.auto.commit", "1"),
        ("enable.auto.offset.store", "true"),
        ("offset.store.method", "file"),
        ("isolation.level", "read_uncommitted"),
        ("auto.offset.reset", "latest"),
        ("topic.auto.offset.reset", "end"),
    ] {
        let error = config(name, value).unwrap_err().to_string();
        assert!(
            error.contains(name) && error.contains("must stay"),
            "{error}"
        );
    }
    assert!(config("isolation.level", "read_committed").is_ok());
}

#[test]
fn a_refused_value_is_not_shown() {
    let error = config("session.timeout.ms", "hunter2")
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("session.timeout.ms") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn an_alias_replaces_the_setting_it_stands_for() {
    let config = config("metadata.broker.list", "localhost:2").unwrap();
    assert_eq!(config.get("bootstrap.servers"), Some("localhost:2"));
}

#[test]
fn a_single_setting_reaches_librdkafka_even_if_the_relay_would_drop_or_refuse_it() {
    for (key, value) in [
        ("group.id", "other"),
        ("partition.assignment.strategy", "range"),
        ("allow.auto.create.topics", "true"),
        ("acks", "1"),
        ("sasl.mechanism", "GSSAPI"),
        ("enable.sasl.oauthbearer.unsecure.jwt", "true"),
        ("sasl.oauthbearer.config", "principal=me"),
        ("ssl.ca.location", "unused.pem"),
        ("topic.metadata.refresh.interval.ms", "1000"),
        ("check.crcs", "false"),
    ] {
        assert_eq!(config(key, value).unwrap().get(key), Some(value));
    }
}

#[test]
fn a_scheme_for_tls_keeps_the_login() {
    let given = [
        ("bootstrap.servers", "kafka+ssl://a:1"),
        ("sasl.mechanisms", "PLAIN"),
    ];
    let config = build(None, &given).unwrap();
    assert_eq!(config.get("security.protocol"), Some("SASL_SSL"));
    assert_eq!(config.get("bootstrap.servers"), Some("a:1"));
}

#[test]
fn a_shared_file_gives_the_login_and_the_groups_timeouts_but_breaks_no_promise() {
    let file = "bootstrap.servers=a:1\nsecurity.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n\
        sasl.jaas.config=a.PlainLoginModule required username='me' password='old';\n\
        session.timeout.ms=45000\nfetch.max.wait.ms=7\ngroup.instance.id=null\ngroup.id=billing\n\
        enable.auto.commit=true\nauto.offset.reset=latest\nisolation.level=read_uncommitted\n\
        partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor\n\
        acks=1\ntransactional.id=theirs\nvalue.deserializer=a.B";
    let config = build(Some(file), &[("sasl.password", "new")]).unwrap();
    for (key, expected) in [
        ("bootstrap.servers", Some("a:1")),
        ("sasl.username", Some("me")),
        ("sasl.password", Some("new")),
        ("session.timeout.ms", Some("45000")),
        ("fetch.wait.max.ms", Some("7")),
        ("group.instance.id", None),
        ("enable.auto.commit", Some("false")),
        ("auto.offset.reset", Some("earliest")),
        ("isolation.level", Some("read_committed")),
        ("partition.assignment.strategy", Some("cooperative-sticky")),
        ("transactional.id", None),
    ] {
        assert_eq!(config.get(key), expected, "{key}");
    }
    config.create_native_config().unwrap();
}

#[test]
fn a_files_session_timeout_does_not_keep_a_member_from_the_new_protocol() {
    let config = build(
        Some("session.timeout.ms=45000"),
        &[("group.protocol", "consumer")],
    );
    assert_eq!(config.unwrap().get("session.timeout.ms"), None);
}

#[test]
fn a_files_group_must_be_chosen_in_the_program() {
    let error = build(Some("\ngroup.id=shared"), &[])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("line 2: Kafka setting `group.id`"),
        "{error}"
    );
    let chosen = build(Some("group.id=shared"), &[("group.id", "mine")]).unwrap();
    assert_eq!(chosen.get("group.id"), Some("mine"));
}

#[test]
fn a_mistake_in_a_file_is_named_with_its_line_or_its_fix() {
    for (text, named) in [
        (
            "security.protcol=SSL",
            "line 1: Kafka setting `security.protcol`",
        ),
        (
            "\nsession.timeout.ms=soon",
            "line 2: Kafka setting `session.timeout.ms`: Invalid value",
        ),
        ("ssl.ca.location=ca.pem", "without `security.protocol`"),
        ("security.protocol=SASL_SSL", "set `sasl.mechanism`"),
        ("config.providers=file", "cannot run in oncebox"),
        ("ssl.truststore.location=/no/such.p12", "/no/such.p12"),
    ] {
        let error = build(Some(text), &[]).unwrap_err().to_string();
        assert!(error.contains(named), "{text}: {error}");
    }
}

#[test]
fn a_store_that_cannot_be_read_is_refused_without_its_password() {
    let store = [
        ("ssl.truststore.location", "/no/such.p12"),
        ("ssl.truststore.password", "zq"),
    ];
    let error = build(None, &store).unwrap_err().to_string();
    assert!(
        error.contains("/no/such.p12") && !error.contains("zq"),
        "{error}"
    );
}

#[test]
fn an_empty_single_setting_does_not_turn_off_the_check_of_a_brokers_name() {
    let key = "ssl.endpoint.identification.algorithm";
    assert!(config(key, "").unwrap_err().to_string().contains("empty"));
}
