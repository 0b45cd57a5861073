//! Which servers to try, as whom, and with what limits.

use std::{
    fmt,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio_postgres::{
    Config,
    config::{ChannelBinding, TargetSessionAttrs},
};

use super::{
    files,
    parameters::{Environment, Parameters, name_a_database},
    passwords::PasswordSource,
    syntax::ESCAPE_ADVICE,
    tls::Tls,
};
use crate::error::Error;

const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A parsed connection string. Neither `Debug` nor `Display` shows a secret.
#[derive(Clone)]
pub struct Target {
    pub(super) servers: Vec<Server>,
    pub(super) shuffle: bool,
    /// For one address, from the first packet to the end of the login.
    pub(super) connect_timeout: Duration,
    pub(super) tls: Arc<Tls>,
    /// Everything but the server and TLS.
    pub(super) login: Config,
    /// Whether the user chose the `application_name`.
    pub(super) is_named: bool,
    password_file: Option<PathBuf>,
    pub(super) passwords: Option<PasswordSource>,
}

#[derive(Clone)]
pub(super) struct Server {
    /// A name, an address, or the folder of a Unix socket.
    pub(super) host: String,
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

impl Target {
    /// Reads a URL or a `key=value` string. `PG*` variables fill its gaps.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_in(text, &|name| std::env::var(name).ok())
    }

    /// What the `PG*` variables alone give, if they name a database.
    pub fn from_variables() -> Option<Result<Self, Error>> {
        name_a_database(&|name| std::env::var(name).ok()).then(|| Self::parse(""))
    }

    pub(super) fn parse_in(text: &str, environment: Environment<'_>) -> Result<Self, Error> {
        let parameters = Parameters::gather(text, environment)?;
        refuse_unsupported(&parameters)?;
        let servers = servers(&parameters)?;

        let mut login = login(&parameters, servers.len())?;
        let user = parameters.get("user").map(str::to_owned);
        if let Some(user) = user.or_else(|| environment("USER")) {
            login.user(user);
        }
        let name = parameters.get("application_name");
        let name = name.or(parameters.get("fallback_application_name"));
        login.application_name(name.unwrap_or("oncebox"));
        watch_for_dead_peer(&mut login, &parameters)?;

        let orders = [("disable", false), ("random", true)];
        let password_file = parameters.get("passfile").map(PathBuf::from);
        Ok(Self {
            shuffle: parameters.choice("load_balance_hosts", &orders)? == Some(true),
            connect_timeout: seconds(&parameters, "connect_timeout")?.unwrap_or(CONNECT_TIMEOUT),
            tls: Arc::new(Tls::new(&parameters)?),
            password_file: password_file.or_else(|| parameters.in_home(".pgpass")),
            passwords: None,
            is_named: name.is_some(),
            servers,
            login,
        })
    }

    /// Replaces the password from the string, the environment or the password file.
    pub fn with_password(mut self, password: String) -> Self {
        self.login.password(password);
        self
    }

    /// Replaces every other password.
    pub fn with_passwords(mut self, source: PasswordSource) -> Self {
        self.passwords = Some(source);
        self
    }

    /// Each host and port, as they were written.
    pub fn servers(&self) -> String {
        let servers: Vec<_> = self.servers.iter().map(Server::to_string).collect();
        servers.join(",")
    }

    /// The database's name, which is the user's unless it was given.
    pub fn database(&self) -> &str {
        (self.login.get_dbname().or(self.login.get_user())).unwrap_or_default()
    }

    /// The driver's settings for one server. The password file is read each time, so that a
    /// rotated password needs no restart.
    pub(super) fn config(&self, server: &Server) -> Config {
        let mut config = self.login.clone();
        config.host(&server.host).port(server.port);
        if config.get_password().is_none()
            && let Some(Ok(password)) = self.password_in_file(server)
        {
            config.password(password);
        }
        config
    }

    /// The password file's answer, or why it has none.
    pub(super) fn password_in_file(&self, server: &Server) -> Option<Result<String, String>> {
        let mut hosts = vec![server.host.as_str()];
        hosts.extend(server.is_socket().then_some("localhost"));
        let (port, user) = (server.port.to_string(), self.login.get_user());
        let rest = [&port, self.database(), user.unwrap_or_default()];
        Some(files::password(self.password_file.as_ref()?, &hosts, rest))
    }
}

/// Ignoring one of these would make the connection less safe than the user asked for.
fn refuse_unsupported(parameters: &Parameters) -> Result<(), Error> {
    parameters.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
    for keyword in ["require_auth", "requirepeer"] {
        if parameters.get(keyword).is_some() {
            return Err(Error::settings(format!(
                "`{keyword}` is not supported: remove it, and authenticate the server with \
                 sslmode=verify-full or channel_binding=require"
            )));
        }
    }
    Ok(())
}

fn servers(parameters: &Parameters) -> Result<Vec<Server>, Error> {
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|key| parameters.list(key));
    let count = hosts.len().max(addresses.len()).max(1);
    let fits = |list: &[&str]| list.is_empty() || list.len() == count;
    if !fits(&hosts) || !fits(&addresses) || !(fits(&ports) || ports.len() == 1) {
        return Err(Error::settings(
            "the lists in `host`, `hostaddr` and `port` differ in length",
        ));
    }
    let server = |index| {
        let item = |list: &[&str], index: usize| {
            let item = list.get(index).filter(|item| !item.is_empty());
            item.map(|item| item.to_string())
        };
        let port = item(&ports, if ports.len() == 1 { 0 } else { index });
        let port = port.map_or(Some(DEFAULT_PORT), |port| port.parse().ok());
        let port = port.filter(|&port| port != 0).ok_or_else(|| {
            let problem = "the Postgres port must be a number from 1 to 65535";
            Error::settings(format!("{problem}; {ESCAPE_ADVICE}"))
        })?;
        let address = item(&addresses, index);
        let host = item(&hosts, index).or_else(|| address.clone());
        let address = address.map(|address| address.parse()).transpose();
        Ok(Server {
            host: host.unwrap_or_else(|| local_host(port)),
            address: address.map_err(|_| Error::settings("`hostaddr` must be an IP address"))?,
            port,
        })
    };
    (0..count).map(server).collect()
}

/// libpq's default socket folder depends on how it was built, so look in the usual ones.
fn local_host(port: u16) -> String {
    let has_socket = |folder: &&str| Path::new(&format!("{folder}/.s.PGSQL.{port}")).exists();
    let folder = ["/var/run/postgresql", "/tmp"].into_iter().find(has_socket);
    folder.unwrap_or("localhost").to_owned()
}

fn login(parameters: &Parameters, servers: usize) -> Result<Config, Error> {
    let mut config = Config::new();
    if let Some(password) = parameters.get("password") {
        config.password(password);
    }
    if let Some(database) = parameters.get("dbname") {
        config.dbname(database);
    }
    if let Some(options) = parameters.get("options") {
        config.options(options);
    }

    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = parameters.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    let kinds = [
        ("any", TargetSessionAttrs::Any),
        ("read-write", TargetSessionAttrs::ReadWrite),
        ("primary", TargetSessionAttrs::ReadWrite),
        ("read-only", TargetSessionAttrs::ReadOnly),
        ("standby", TargetSessionAttrs::ReadOnly),
    ];
    let writable = (servers > 1).then_some(TargetSessionAttrs::ReadWrite);
    let kind = parameters.choice("target_session_attrs", &kinds)?;
    if let Some(kind) = kind.or(writable) {
        config.target_session_attrs(kind);
    }
    Ok(config)
}

/// The system's defaults notice a vanished server after two hours. These take half a minute.
fn watch_for_dead_peer(config: &mut Config, parameters: &Parameters) -> Result<(), Error> {
    let idle = seconds(parameters, "keepalives_idle")?;
    let interval = seconds(parameters, "keepalives_interval")?;
    let count = parameters.number("keepalives_count")?.filter(|&n| n > 0);
    let unacknowledged = parameters.number::<u32>("tcp_user_timeout")?;
    let unacknowledged = Duration::from_millis(unacknowledged.unwrap_or(30_000).into());
    config
        .keepalives(parameters.number::<i32>("keepalives")? != Some(0))
        .keepalives_idle(idle.unwrap_or(Duration::from_secs(15)))
        .keepalives_interval(interval.unwrap_or(Duration::from_secs(5)))
        .keepalives_retries(count.unwrap_or(3))
        .tcp_user_timeout(unacknowledged);
    Ok(())
}

/// Zero and below mean the default, so that no wait is without a deadline.
fn seconds(parameters: &Parameters, keyword: &str) -> Result<Option<Duration>, Error> {
    let seconds = parameters.number::<i32>(keyword)?.filter(|&n| n > 0);
    Ok(seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs().into())))
}

impl Server {
    pub(super) fn is_socket(&self) -> bool {
        self.host.starts_with('/') && self.address.is_none()
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (self.host.escape_debug(), self.port);
        if self.host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(user) = self.login.get_user() {
            write!(f, "{}@", user.escape_debug())?;
        }
        f.write_str(&self.servers())?;
        match self.login.get_dbname() {
            Some(database) => write!(f, "/{}", database.escape_debug()),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Target({self})")
    }
}
