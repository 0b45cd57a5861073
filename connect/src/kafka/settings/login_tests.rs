//! The options of a login module, and the files that a login names.

use std::{fs, net::TcpListener};

use super::{Purpose, Settings};

const OAUTH: &str = "a.OAuthBearerLoginModule required";

fn with_jaas(jaas: &str) -> Settings {
    let mut settings = Settings::new(Purpose::Relay);
    settings.set("security.protocol", "SASL_SSL");
    settings.set("sasl.mechanism", "OAUTHBEARER");
    settings.set("sasl.jaas.config", jaas);
    settings
}

#[test]
fn an_error_names_the_option_and_no_part_of_a_secret() {
    let client = "oauth.client.id=a oauth.client.secret='zq'";
    let mut wrong = Vec::new();
    for (options, named) in [
        ("oauth.refresh.token='zq'", "`oauth.refresh.token`"),
        ("oauth.access.token='zq'", "oauth.access.token.location"),
        ("ssl.keystore.password='zq'", "`ssl.keystore.password`"),
        ("clientId=a resource=zq", "`resource`"),
        ("clientSecret='zq' resource='zq'", "`resource`"),
        ("clientSecret=zq zq.zq=zq", "after `clientSecret`"),
        ("clientSecret=zq oauth.scop=zq", "`oauth.scop`"),
        ("clientSecret='zq'zq='zq'", "after `clientSecret`"),
        ("oauth.access.token=zq zq=zq zq", "`oauth.access.token`"),
        ("clientId=a clientSecret='zq", "`clientSecret`"),
        ("clientSecret=zq zq zq", "`clientSecret`"),
        ("clientSecret=“zq”", "`clientSecret`"),
        ("scope='a clientSecret=zq'", "`scope`"),
        ("extension_pool1=zq", "`extension_pool1`"),
        (
            "oauth.token.endpoint.uri='https://127.0.0.1' oauth.client.id=a",
            "`oauth.client.secret`",
        ),
        (
            &format!("{client} oauth.token.endpoint.uri=zq"),
            "`oauth.token.endpoint.uri`",
        ),
        (client, "oauth.token.endpoint.uri"),
        ("; a.PlainLoginModule required username=zq", "write it as"),
    ]
    .map(|(options, named)| (format!("{OAUTH} {options};"), named))
    .into_iter()
    .chain(
        [
            (
                "a.PlainLoginModule required username=a pasword=zq;",
                "lacks the option `password`",
            ),
            (
                "a.ScramLoginModule required username=a password=zq tokenauth=true;",
                "`tokenauth`",
            ),
            (
                "a.IAMLoginModule required awsRoleSecretAccessKey=zq;",
                "`awsRoleSecretAccessKey`",
            ),
        ]
        .map(|(jaas, named)| (jaas.to_owned(), named)),
    ) {
        let problem = format!("{:?}", with_jaas(&options).check());
        if !problem.contains(named) || problem.contains("zq") {
            wrong.push(format!("{options} gave {problem}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn options_that_tune_javas_libraries_are_named_as_without_effect() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "token\n").unwrap();
    let settings = with_jaas(&format!(
        "{OAUTH} oauth.access.token.location={:?} awsAddDefaultProviders=true oauth.ssl.endpoint.identification.algorithm='';",
        file.path()
    ));
    settings.check().unwrap();
    (settings.oauth.source("").unwrap())().unwrap();
    assert_eq!(
        settings.without_effect().0,
        [
            "awsAddDefaultProviders",
            "oauth.ssl.endpoint.identification.algorithm"
        ]
    );
}

#[test]
fn authorities_that_are_empty_or_huge_are_named_as_such() {
    let folder = tempfile::tempdir().unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", server.local_addr().unwrap());
    let path = |name| folder.path().join(name).display().to_string();
    fs::write(path("blank"), "\n").unwrap();
    let huge = fs::File::create(path("huge")).unwrap();
    huge.set_len(320 << 20).unwrap();
    let mut wrong = Vec::new();
    for (key, file, reason) in [
        ("https.ca.location", "blank", "it is empty"),
        ("https.ca.location", "huge", "it is over 32 MiB"),
        ("https.ca.location", "", "holds no certificate"),
        ("ssl.truststore.location", "blank", "it is empty"),
        ("ssl.truststore.location", "huge", "it is over 32 MiB"),
        ("ssl.keystore.location", "huge", "it is over 32 MiB"),
    ] {
        let mut settings = with_jaas(&format!("{OAUTH} clientId=a clientSecret=b"));
        settings.set("sasl.oauthbearer.token.endpoint.url", &url);
        settings.set(key, &path(file));
        let problem = match settings.check() {
            Ok(()) => format!("{:?}", settings.oauth.source("").unwrap()().err()),
            Err(error) => error.to_string(),
        };
        if !problem.contains(key) || !problem.contains(reason) {
            wrong.push(format!("{key}={file} gave {problem}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
