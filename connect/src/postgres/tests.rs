//! Connection strings, by example and by seeded fuzzing. `tests/tests/managed` has the servers.

use std::{fs, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::{prelude::*, test_runner::RngSeed};
use tokio_postgres::config::TargetSessionAttrs;

use super::{target::Target, tls::Mode};
use crate::error::{Error, ErrorKind};

fn parse_in(text: &str, variables: &[(&str, &str)]) -> Result<Target, Error> {
    let variable = |name: &str| Some(variables.iter().find(|v| v.0 == name)?.1.to_owned());
    Target::parse_in(text, &variable)
}

fn parse(text: &str) -> Target {
    parse_in(text, &[]).unwrap()
}

fn password(target: &Target) -> String {
    let config = target.config(&target.servers[0]);
    String::from_utf8_lossy(config.get_password().unwrap_or_default()).into_owned()
}

#[test]
fn reads_strings_as_users_paste_them() {
    #[rustfmt::skip]
    let cases = [
        ("postgres://u:pw@h:1/d", "u@h:1/d", "pw"),
        (" 'postgresql://u:p%40%2F@h/d%20e'\n", "u@h:5432/d e", "p@/"),
        ("postgres://u:p@s?s#:w@h/d", "u@h:5432/d", "p@s?s#:w"),
        ("postgres://h?user=me@server&password=a+b", "me@server@h:5432", "a+b"),
        ("postgres://u@a:1,[::1]:2,c/d", "u@a:1,[::1]:2,c:5432/d", ""),
        ("postgres:///d?host=/run/db&port=7", "/run/db:7/d", ""),
        ("postgres://%2Frun%2Fdb/d", "/run/db:5432/d", ""),
        ("postgresql+asyncpg://u@h/d?ssl=require", "u@h:5432/d", ""),
        ("postgres://u@h:6543/d?pgbouncer=true&supa=base-pooler.x&", "u@h:6543/d", ""),
        ("jdbc:postgresql://h/d?user=u&password=a+b%2B&currentSchema=x", "u@h:5432/d", "a b+"),
        (r"host=a,b port = 9 user=u password='it\'s \\ x' dbname=d", "u@a:9,b:9/d", r"it's \ x"),
        ("postgis://u:pw@h/d", "u@h:5432/d", "pw"),
        ("ecto://u:pw@h/d?pool_size=10", "u@h:5432/d", "pw"),
        ("postgresql+psycopg_async://u:pw@h/d", "u@h:5432/d", "pw"),
        ("r2dbc:pool:postgresql://u:pw@h/d", "u@h:5432/d", "pw"),
        ("host=h password=a;b=c;", "h:5432", "a;b=c;"),
        ("host=fe80::1%lo password='a;host=b' user=CN=u", "CN=u@[fe80::1%lo]:5432", "a;host=b"),
        ("hostaddr=127.0.0.2 password=a://b", "127.0.0.2:5432", "a://b"),
    ];
    for (text, shown, secret) in cases {
        let target = parse(text);
        assert_eq!(target.to_string(), shown, "{text}");
        assert_eq!(password(&target), secret, "{text}");
    }
}

#[test]
fn refuses_what_it_cannot_honour_and_names_it() {
    for (text, named) in [
        ("mysql://h/d", "`mysql://`"),
        ("prisma+postgres://h/?api_key=k", "`prisma+postgres://`"),
        ("postgresql+ssh://me@h/u:p@h/d", "`postgresql+ssh://`"),
        ("jdbc:sqlserver://h;password=p", "`jdbc:sqlserver://`"),
        ("jdbc:oracle:thin:u/p@h", "`jdbc:oracle:`"),
        ("sqlite:shop.db", "`sqlite:`"),
        ("postgres:/h/d", "`postgres:`"),
        ("postgres+ssl://h/d?sslmode=disable", "`postgres+ssl://`"),
        ("ecto://h/d?ssl=true", "sslrootcert"),
        ("host=h:5432", "`host`"),
        ("localhost", "without `=`"),
        ("host='h", "never closed"),
        ("postgres://[::1/d", "IPv6"),
        ("postgres://h:70000/d", "port"),
        ("postgres://h/d%00", "NUL"),
        ("postgres://h/d?sslmod=require", "`sslmod`"),
        ("host=a,b,c port=1,2", "differ in length"),
        ("sslmode=yes", "verify-full"),
        ("sslmode=verify-ca", "sslrootcert"),
        ("jdbc:postgresql://h/d?ssl=true", "sslrootcert"),
        ("sslmode=require sslrootcert=system", "verify-full"),
        ("sslmode=require sslrootcert=/no/such.crt", "/no/such.crt"),
        ("sslnegotiation=direct", "sslmode=require"),
        ("gssencmode=require", "gssencmode"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("connect_timeout=5s", "whole number"),
        ("service=absent", "absent"),
        (" \n", "is empty"),
        ("", "is empty"),
        ("''", "is empty"),
        (
            "postgres://h/d?ssl=1&sslrootcert=system",
            "needs sslmode=verify-full",
        ),
    ] {
        let error = parse_in(text, &[]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Settings);
        assert!(error.to_string().contains(named), "{text}: {error}");
    }
}

#[test]
fn a_string_for_another_client_is_named_and_never_shown() {
    for (text, named) in [
        ("Host=h;Port=5432;Username=app;Password=zq", "ADO.NET"),
        ("Password=zq;Host=h", "ADO.NET"),
        ("User ID=app;Password=zq;Server=h", "ADO.NET"),
        (
            "Driver={PostgreSQL Unicode};Server=h;Uid=app;Pwd=zq;",
            "ODBC",
        ),
        ("host=h; user=app; password=zq", "semicolons"),
        ("host='h';password='zq'", "semicolons"),
        ("pgsql:host=h;dbname=d;password=zq", "semicolons"),
        ("DATABASE_URL=postgres://u:zq@h/d", "DATABASE_URL="),
        ("export PG='postgres://u:zq@h/d'", "variable's name"),
        ("psql 'postgres://u:zq@h/d?sslmode=require'", "psql"),
        ("host=h,user=u,password=zq", "`host`"),
        ("host=u:zq@h", "`host`"),
        ("host=/run&password=zq", "`host`"),
        ("dbname=postgres://u:zq@h/d", "`dbname`"),
        ("host=h user= password=zq", "`user`"),
        ("jdbc:postgresql://h/d;user=u;password=zq", "`dbname`"),
        ("postgres://h/d&pwd=zq", "`dbname`"),
        ("postgres://h/d\nAPI_KEY=zq", "`dbname`"),
        ("postgres://h/d?user=u;password=zq", "`user`"),
        (
            "postgres://h/d?sslrootcert=ca.pem?password=zq",
            "`sslrootcert`",
        ),
        ("postgres://u:1/zq?zq=1@h/d", "percent-encode"),
        ("postgres://u:a@zq/zq?user=zq@h/d", "`user`"),
        ("u:zq://zq@h/d", "percent-encode"),
        ("zqzq==", "unknown parameter"),
    ] {
        let error = parse_in(text, &[]).unwrap_err().to_string();
        assert!(
            error.contains(named) && !error.contains("zq"),
            "{text}: {error}"
        );
    }
    for variable in ["PGHOST", "PGDATABASE", "PGUSER", "PGSERVICE"] {
        for text in ["postgres://u:zq@h/d", "Host=h;Password=zq"] {
            let error = parse_in("", &[(variable, text)]).unwrap_err().to_string();
            assert!(!error.contains("zq"), "{variable}: {error}");
        }
    }
}

#[test]
fn a_scheme_that_asks_for_tls_gets_it() {
    assert_eq!(parse("postgresql+ssl://h/d").tls.mode, Mode::Require);
    let target = parse("postgres+tls://h/d?sslrootcert=system");
    assert_eq!(target.tls.mode, Mode::VerifyFull);
}

#[test]
fn defaults_suit_a_long_running_writer() {
    let kind = |text| parse(text).login.get_target_session_attrs();
    assert_eq!(kind("host=a"), TargetSessionAttrs::Any);
    assert_eq!(kind("host=a,b"), TargetSessionAttrs::ReadWrite);
    assert_eq!(parse("sslrootcert=system").tls.mode, Mode::VerifyFull);
    let target = parse("connect_timeout=0");
    assert_eq!(target.connect_timeout, Duration::from_secs(10));
    assert_eq!(target.login.get_keepalives_idle(), Duration::from_secs(15));
}

#[test]
fn the_string_beats_the_service_which_beats_the_variables() {
    let home = tempfile::tempdir().unwrap();
    let services = "[other]\nport=1\n[shop]\n# ours\nhost=s\nport=2\n[last]\nuser=x\n";
    fs::write(home.path().join(".pg_service.conf"), services).unwrap();
    let variables = [
        ("HOME", home.path().to_str().unwrap()),
        ("PGHOST", "e"),
        ("PGPORT", "3"),
        ("PGUSER", "u"),
        ("PGDATABASE", "d"),
    ];
    let shown = |text| parse_in(text, &variables).unwrap().to_string();
    assert_eq!(shown(""), "u@e:3/d");
    assert_eq!(shown("postgres://h"), "u@h:3/d");
    assert_eq!(shown("service=shop host=h"), "u@h:2/d");
}

#[test]
fn the_password_file_comes_last_and_its_first_match_wins() {
    let home = tempfile::tempdir().unwrap();
    let lines = "#h:*:*:*:comment\nh:1:*:u:wrong-port\r\nh:5432:u:u:a\\:b\\\\\r\n*:*:*:*:any\n";
    fs::write(home.path().join(".pgpass"), lines).unwrap();
    let variables = [("HOME", home.path().to_str().unwrap())];
    let target = |text| parse_in(text, &variables).unwrap();
    assert_eq!(password(&target("host=h user=u")), r"a:b\");
    assert_eq!(password(&target("host=g user=u")), "any");
    assert_eq!(password(&target("host=h user=u password=own")), "own");
    let replaced = target("password=own").with_password("new".to_owned());
    assert_eq!(password(&replaced), "new");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(5432),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_string_panics_or_puts_control_characters_in_a_message(
        text in r"(postgres://|jdbc:postgresql://)?(host=|port=|user=|ssl=|%[0-9a-fé]{0,2}|[\[\]:/@?&=,'\\ \n\x1b]|[a-c1é€]|.){0,16}",
    ) {
        let shown = match parse_in(&text, &[]) {
            Ok(target) => target.to_string(),
            Err(error) => error.to_string(),
        };
        prop_assert!(!shown.contains(char::is_control), "{shown:?}");
    }

    #[test]
    fn any_escaped_password_arrives_whole(secret in r"([^\x00]|['\\ %@/:?=]){1,20}") {
        let encoded = utf8_percent_encode(&secret, NON_ALPHANUMERIC);
        let quoted = secret.replace('\\', r"\\").replace('\'', r"\'");
        for text in [
            format!("postgres://u:{encoded}@h/d"),
            format!("jdbc:postgresql://h/d?password={encoded}&user=u"),
            format!("host=h password='{quoted}' user=u dbname=d"),
        ] {
            let target = parse(&text);
            prop_assert_eq!(&password(&target), &secret);
            prop_assert_eq!(target.to_string(), "u@h:5432/d");
        }
    }

    #[test]
    fn no_part_of_an_unescaped_password_is_shown(secret in r"(zq|zq|12|[\[\]:/@?&=,'\\ %#]){1,10}") {
        for text in [
            format!("postgres://u:{secret}@h/d"),
            format!("postgres://h/d?password={secret}"),
            format!("host=h password={secret} user=u"),
            format!("Host=h;Password={secret};Username=u"),
            format!("jdbc:postgresql://h/d;password={secret}"),
            format!("DATABASE_URL=postgres://u:{secret}@h/d"),
            format!("u:{secret}@h/d"),
        ] {
            let shown = match parse_in(&text, &[]) {
                Ok(target) => format!("{target:?}"),
                Err(error) => error.to_string(),
            };
            prop_assert!(!shown.contains("zq"), "{text} gave {shown}");
        }
    }
}
