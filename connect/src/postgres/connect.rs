//! Trying each server, address and kind of encryption in libpq's order.

use std::{
    convert::Infallible,
    error::Error as StdError,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::future::BoxFuture;
use oncebox_core::Cork;
use postgres_openssl::{TlsConnector, TlsStream};
use tokio::{net::lookup_host, task::JoinHandle, time::timeout};
use tokio_postgres::{
    Client, Config, Socket,
    config::{SslMode, SslNegotiation},
    tls::{MakeTlsConnect, TlsConnect},
};

use super::{
    failure::Failure,
    target::{Server, Target},
    tls::{Mode, Tls},
};
use crate::{
    error::{Error, ErrorKind},
    file::stray_characters,
};

/// A client, and the task that drives its socket.
pub(super) struct Connected {
    pub(super) client: Client,
    pub(super) task: JoinHandle<()>,
    pub(super) cork: Cork,
}

/// Connects to the first server that will do, or says why none would.
pub(super) async fn connect(target: &Target) -> Result<Connected, Error> {
    let failures = match try_servers(target).await {
        Ok(connected) => return Ok(connected),
        Err(failures) => failures,
    };
    let kind = if failures.iter().all(|(_, failure)| failure.is_lasting()) {
        ErrorKind::Settings
    } else {
        ErrorKind::Postgres
    };
    let reason = |(server, failure): &(&Server, Failure)| {
        let mut reason = failure.to_string();
        if let Some(advice) = password_advice(target, server, failure) {
            reason = format!("{reason} ({advice})");
        }
        match target.servers.len() {
            1 => reason,
            _ => format!("{server}: {reason}"),
        }
    };
    let reasons = failures.iter().map(reason).collect::<Vec<_>>().join("; ");
    let message = format!("cannot connect to Postgres at {target}: {reasons}");
    Err(Error::new(kind, message))
}

/// What only we can know about a password that the server has missed or refused.
fn password_advice(target: &Target, server: &Server, failure: &Failure) -> Option<String> {
    if failure.lacks_password() {
        return target.password_in_file(server)?.err();
    }
    if target.passwords.is_some() || !failure.has_wrong_password() {
        return None;
    }
    let config = target.config(server);
    stray_characters(str::from_utf8(config.get_password()?).ok()?).map(str::to_owned)
}

pub(super) async fn try_servers(target: &Target) -> Result<Connected, Vec<(&Server, Failure)>> {
    let mut servers: Vec<_> = target.servers.iter().collect();
    if target.shuffle {
        fastrand::shuffle(&mut servers);
    }
    let mut failures = Vec::new();
    for server in servers {
        match Box::pin(try_passwords(target, server)).await {
            Ok(connected) => return Ok(connected),
            Err(failure) => failures.push((server, failure)),
        }
    }
    Err(failures)
}

/// A password may be revoked before it expires, so a refusal makes its source give another.
async fn try_passwords(target: &Target, server: &Server) -> Result<Connected, Failure> {
    let Some(source) = &target.passwords else {
        return try_addresses(target, server).await;
    };
    let with =
        async |password| try_addresses(&target.clone().with_password(password), server).await;
    let limit = target.connect_timeout;
    let first = source.get(None, limit).await.map_err(Failure::NoPassword)?;
    match with(first.clone()).await {
        Err(refusal) if refusal.is_lasting() => match source.get(Some(&first), limit).await {
            Ok(second) if second == first => Err(refusal),
            second => with(second.map_err(Failure::NoPassword)?).await,
        },
        outcome => outcome,
    }
}

/// The driver can walk a name's addresses too, but under no deadline, and it reports only the
/// last failure: "connection refused" on IPv6 would hide a wrong password on IPv4.
async fn try_addresses(target: &Target, server: &Server) -> Result<Connected, Failure> {
    let timed_out = || Failure::TimedOut(target.connect_timeout);
    let addresses = timeout(target.connect_timeout, addresses(server)).await;
    let mut failure = timed_out();
    for address in addresses.map_err(|_| timed_out())? {
        let mut config = target.config(server);
        if let Some(address) = address {
            config.hostaddr(address);
        }
        failure = match timeout(target.connect_timeout, negotiate(target, config, server)).await {
            Ok(Ok(connected)) => return Ok(connected),
            Ok(Err(failure)) => failure,
            Err(_) => timed_out(),
        };
        if failure.is_lasting() {
            break;
        }
    }
    Err(failure)
}

async fn negotiate(
    target: &Target,
    mut config: Config,
    server: &Server,
) -> Result<Connected, Failure> {
    let (first, second) = match target.tls.mode {
        _ if server.is_socket() => (SslMode::Disable, None),
        Mode::Disable => (SslMode::Disable, None),
        Mode::Allow => (SslMode::Disable, Some(SslMode::Prefer)),
        Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
        Mode::Require | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
    };
    if target.tls.direct {
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    let handshake = Handshake {
        tls: target.tls.clone(),
        host: server.host.clone(),
        began: Arc::default(),
    };
    let failure = match open(config.ssl_mode(first), handshake.clone()).await {
        Ok(connected) => return Ok(connected),
        Err(failure) => failure,
    };
    let tried_tls = handshake.began.load(Ordering::Relaxed);
    let differs = |&second: &SslMode| tried_tls == (second == SslMode::Disable);
    let Some(second) = second.filter(differs).filter(|_| failure.is_lasting()) else {
        return Err(failure);
    };
    match open(config.ssl_mode(second), handshake).await {
        Ok(connected) => {
            if tried_tls {
                tracing::warn!(
                    "connected to Postgres at {server} without TLS, as sslmode=prefer allows, \
                         after: {failure}"
                );
            }
            Ok(connected)
        }
        Err(other) => Err(Failure::Both(Box::new([failure, other]))),
    }
}

/// `None` leaves the address to the driver, which also words the error for an unknown name.
async fn addresses(server: &Server) -> Vec<Option<IpAddr>> {
    if server.address.is_some() || server.is_socket() {
        return vec![server.address];
    }
    match lookup_host((server.host.as_str(), server.port)).await {
        Ok(found) => found.map(|address| Some(address.ip())).collect(),
        Err(_) => vec![None],
    }
}

async fn open(config: &Config, handshake: Handshake) -> Result<Connected, Failure> {
    let (client, connection) = config.connect(handshake).await.map_err(Failure::Driver)?;
    let cork = Cork::default();
    let connection = cork.clone().drive(connection);
    let task = tokio::spawn(async move {
        // The client's next call fails too, and its caller reports that.
        if let Err(error) = connection.await {
            tracing::debug!("Postgres connection ended: {}", Failure::Driver(error));
        }
    });
    Ok(Connected { client, task, cork })
}

/// Sets up OpenSSL only once the server has agreed to TLS, and notes that it did.
#[derive(Clone)]
struct Handshake {
    tls: Arc<Tls>,
    host: String,
    began: Arc<AtomicBool>,
}

impl MakeTlsConnect<Socket> for Handshake {
    type Stream = TlsStream<Socket>;
    type TlsConnect = Self;
    type Error = Infallible;

    fn make_tls_connect(&mut self, _: &str) -> Result<Self, Infallible> {
        Ok(self.clone())
    }
}

impl TlsConnect<Socket> for Handshake {
    type Stream = TlsStream<Socket>;
    type Error = Box<dyn StdError + Send + Sync>;
    type Future = BoxFuture<'static, Result<Self::Stream, Self::Error>>;

    fn connect(self, socket: Socket) -> Self::Future {
        self.began.store(true, Ordering::Relaxed);
        Box::pin(async move {
            let session = self.tls.session(&self.host)?;
            TlsConnector::new(session, &self.host).connect(socket).await
        })
    }
}
