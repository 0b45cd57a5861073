//! The server that tests share: a named one, a local process or a container.

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::OnceCell;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::database::Login;
use super::{Database, Postgres, PostgresBuilder};
use crate::installed::{self, variable};
use crate::network::require_loopback;
use crate::{containers, eventually};

const URL_VARIABLE: &str = "ONCEBOX_TEST_POSTGRES_URL";

/// Room for every test of a binary at once. Nothing crashes this server, so it need not sync.
const SHARED_SETTINGS: [(&str, &str); 3] = [
    ("max_connections", "500"),
    ("max_prepared_transactions", "50"),
    ("fsync", "off"),
];

impl Postgres {
    /// The server that all tests of this program share. Do not break it.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::first_available).await
    }

    async fn first_available() -> Result<Self> {
        if let Some(url) = variable(URL_VARIABLE) {
            let admin = parse_loopback_url(&url)?;
            let reached = admin.connect().await;
            reached.with_context(|| format!("cannot reach the server in {URL_VARIABLE}"))?;
            return Ok(Self::running_at(admin));
        }
        if let Err(missing) = containers::not_demanded().and(installed::postgres_binaries()) {
            let port = containers::postgres(&SHARED_SETTINGS).await;
            let admin = Database::superuser(port.map_err(|e| anyhow!("{missing} ({e:#})"))?);
            let connects = || async { admin.connect().await.map(|_| true) };
            eventually("the Postgres container answers", connects).await?;
            return Ok(Self::running_at(admin));
        }
        let mut builder = PostgresBuilder::default();
        for (name, value) in SHARED_SETTINGS {
            builder = builder.setting(name, value);
        }
        builder.start().await
    }
}

fn parse_loopback_url(url: &str) -> Result<Database> {
    let usage = || format!("{URL_VARIABLE} must look like postgres://user@127.0.0.1:5432/postgres");
    let config: Config = url.parse().with_context(usage)?;
    let [Host::Tcp(host)] = config.get_hosts() else {
        return Err(anyhow!(usage()));
    };
    ensure!(config.get_hostaddrs().is_empty(), usage());
    require_loopback(URL_VARIABLE, host)?;
    let login = Login {
        user: config.get_user().unwrap_or("postgres").to_owned(),
        password: config.get_password().map(<[u8]>::to_vec),
    };
    let port = config.get_ports().first().copied().unwrap_or(5432);
    let name = config.get_dbname().unwrap_or("postgres");
    Ok(Database::new(host, port, login, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_server_keeps_its_login() {
        let url = "postgres://me:p%40ss@[::1]:6000/main";
        assert_eq!(parse_loopback_url(url).unwrap().url(), url);
    }

    #[test]
    fn a_url_that_could_lead_to_another_machine_is_refused() {
        for url in [
            "postgres://db.invalid/postgres",
            "postgres://127.0.0.1,db.invalid/postgres",
            "postgres://127.0.0.1/postgres?hostaddr=192.0.2.1",
        ] {
            let error = parse_loopback_url(url).unwrap_err().to_string();
            assert!(error.contains(URL_VARIABLE), "{error}");
        }
    }
}
