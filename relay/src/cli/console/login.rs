//! Who a request to the console is from.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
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
        value_name = "FILE",
        conflicts_with = "user_header"
    )]
    secret_file: Option<PathBuf>,
    /// Take the user's name from this header, which your login proxy sets
    #[arg(long, env = "ONCEBOX_CONSOLE_USER_HEADER", value_name = "NAME")]
    user_header: Option<HeaderName>,
    /// The addresses of that proxy, such as 10.0.3.0/24 [default: loopback]
    #[arg(long = "trusted-proxy", env = "ONCEBOX_CONSOLE_TRUSTED_PROXIES", requires = "user_header", value_delimiter = ',', value_parser = network, value_name = "ADDR")]
    trusted_proxies: Vec<IpNet>,
}

pub(super) enum Login {
    /// Whoever reaches loopback is taken for the user who started the console.
    None(String),
    Secret(String),
    Proxy(HeaderName, Vec<IpNet>),
}

impl Args {
    pub(super) fn choose(self, listen: SocketAddr, actor: String) -> Result<Login, Error> {
        let is_local = listen.ip().to_canonical().is_loopback();
        match (self.secret_file, self.user_header) {
            (Some(file), _) => {
                let secret = read_secret("--secret-file", &file)?.trim().to_owned();
                if secret.len() < SHORTEST_SECRET || secret.contains(char::is_control) {
                    return Err(Error::settings(format!(
                        "the file of --secret-file must have one line of at least {SHORTEST_SECRET} characters: \
                         `openssl rand -hex 16` makes one"
                    )));
                }
                Ok(Login::Secret(secret))
            }
            (None, Some(_)) if !is_local && self.trusted_proxies.is_empty() => {
                Err(Error::settings(format!(
                    "anyone who reaches {listen} could send that header: give the proxy's address with --trusted-proxy"
                )))
            }
            (None, Some(header)) => Ok(Login::Proxy(header, self.trusted_proxies)),
            (None, None) if is_local => Ok(Login::None(actor)),
            (None, None) => Err(Error::settings(format!(
                "{listen} is not a loopback address, so the console needs a login: give --secret-file, or \
                 --user-header and --trusted-proxy"
            ))),
        }
    }
}

impl Login {
    pub(super) fn has_password(&self) -> bool {
        matches!(self, Self::Secret(_))
    }

    /// `None` if the request has no valid login.
    pub(super) fn name(&self, request: &Parts) -> Option<String> {
        let headers = &request.headers;
        let name = match self {
            Self::None(actor) => return Some(actor.clone()),
            Self::Secret(secret) => {
                let basic = headers.typed_get::<Authorization<Basic>>();
                let bearer = headers.typed_get::<Authorization<Bearer>>();
                let basic = basic
                    .as_ref()
                    .map(|login| (login.username(), login.password()));
                let (name, given) =
                    basic.or(bearer.as_ref().map(|login| ("api", login.token())))?;
                bool::from(given.as_bytes().ct_eq(secret.as_bytes())).then(|| name.to_owned())?
            }
            Self::Proxy(header, proxies) => {
                let peer = request
                    .extensions
                    .get::<ConnectInfo<SocketAddr>>()?
                    .ip()
                    .to_canonical();
                let is_trusted = match proxies.is_empty() {
                    true => peer.is_loopback(),
                    false => proxies.iter().any(|proxy| proxy.contains(&peer)),
                };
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

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| "give an address such as 10.0.3.7, or a range such as 10.0.3.0/24")
}
