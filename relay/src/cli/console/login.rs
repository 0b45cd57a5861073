//! Who a request to the console is from.

use std::{
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use axum::{
    extract::ConnectInfo,
    http::{HeaderName, request::Parts},
};
use headers::{
    Authorization, HeaderMapExt,
    authorization::{Basic, Bearer},
};
use ipnet::IpNet;
use subtle::ConstantTimeEq;

use crate::{Error, cli::secrets::read_secret};

/// Nothing slows guessing down, so the secret must be too long for it.
const SHORTEST_SECRET: usize = 16;

#[derive(clap::Args)]
#[group(id = "login")]
#[command(next_help_heading = "Login")]
pub(super) struct Args {
    /// Ask for the password in this file. The user name that comes with it goes into the history
    #[arg(
        long,
        env = "ONCEBOX_CONSOLE_SECRET_FILE",
        hide_env_values = true,
        value_name = "FILE"
    )]
    secret_file: Option<PathBuf>,
    /// Take the user's name from this header, which your login proxy sets. The proxy is known by
    /// its address, by the password of --secret-file, or by both
    #[arg(long, env = "ONCEBOX_CONSOLE_USER_HEADER", value_name = "NAME")]
    user_header: Option<HeaderName>,
    /// The addresses of that proxy, such as 10.0.3.0/24
    #[arg(long = "trusted-proxy", env = "ONCEBOX_CONSOLE_TRUSTED_PROXIES", requires = "user_header", value_delimiter = ',', value_parser = network, value_name = "ADDR")]
    trusted_proxies: Vec<IpNet>,
}

pub(super) enum Login {
    /// Whoever has the secret link is taken for the user who started the console.
    Link(String),
    Secret(String),
    Proxy {
        header: HeaderName,
        /// Empty for any, if there is a secret.
        addresses: Vec<IpNet>,
        secret: Option<String>,
    },
}

impl Args {
    pub(super) fn choose(self, listen: SocketAddr, actor: String) -> Result<Login, Error> {
        let is_local = listen.ip().to_canonical().is_loopback();
        let secret = self.secret_file.as_deref().map(password).transpose()?;
        match (secret, self.user_header) {
            (Some(secret), None) => Ok(Login::Secret(secret)),
            (None, Some(_)) if self.trusted_proxies.is_empty() => Err(Error::settings(format!(
                "anyone who reaches {listen} could send that header: have the proxy send the password of \
                 --secret-file, or give an address that only the proxy uses with --trusted-proxy"
            ))),
            (secret, Some(header)) => Ok(Login::Proxy {
                header,
                addresses: self.trusted_proxies,
                secret,
            }),
            (None, None) if is_local => Ok(Login::Link(actor)),
            (None, None) => Err(Error::settings(format!(
                "{listen} is not a loopback address, so the console needs a login: give --secret-file, or \
                 --user-header and --trusted-proxy"
            ))),
        }
    }
}

impl Login {
    /// `None` if the request has no valid login.
    pub(super) fn name(&self, request: &Parts) -> Option<String> {
        let headers = &request.headers;
        let name = match self {
            Self::Link(actor) => return Some(actor.clone()),
            Self::Secret(secret) => name_with(secret, request)?,
            Self::Proxy {
                header,
                addresses,
                secret,
            } => {
                if let Some(secret) = secret {
                    name_with(secret, request)?;
                }
                let peer = request
                    .extensions
                    .get::<ConnectInfo<SocketAddr>>()?
                    .ip()
                    .to_canonical();
                let is_trusted =
                    addresses.is_empty() || addresses.iter().any(|proxy| proxy.contains(&peer));
                // A second value may be the visitor's own, which the proxy has passed on.
                match headers.get_all(header).iter().collect::<Vec<_>>()[..] {
                    [name] if is_trusted => String::from_utf8_lossy(name.as_bytes()).into_owned(),
                    _ => return None,
                }
            }
        };
        Some(name).filter(|name| !name.trim().is_empty() && !name.contains(char::is_control))
    }
}

fn password(file: &Path) -> Result<String, Error> {
    let secret = read_secret("--secret-file", file)?.trim().to_owned();
    if secret.len() < SHORTEST_SECRET || secret.contains(char::is_control) {
        return Err(Error::settings(format!(
            "the file of --secret-file must have one line of at least {SHORTEST_SECRET} characters: \
             `openssl rand -hex 16` makes one"
        )));
    }
    Ok(secret)
}

/// The name that a request gives with `secret`, if it has that.
fn name_with(secret: &str, request: &Parts) -> Option<String> {
    let basic = request.headers.typed_get::<Authorization<Basic>>();
    let bearer = request.headers.typed_get::<Authorization<Bearer>>();
    let basic = basic
        .as_ref()
        .map(|login| (login.username(), login.password()));
    let (name, given) = basic.or(bearer.as_ref().map(|login| ("api", login.token())))?;
    bool::from(given.as_bytes().ct_eq(secret.as_bytes())).then(|| name.to_owned())
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| "give an address such as 10.0.3.7, or a range such as 10.0.3.0/24")
}
