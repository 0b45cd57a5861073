//! A pool whose connections are made like any other [`Target`]'s.

use deadpool_postgres::{Connect, Manager, ManagerConfig, Pool, PoolBuilder, Runtime};
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config};

use super::{connect::try_servers, failure::Failure, passwords::PasswordSource, target::Target};
use crate::error::Error;

/// Starts a service's deadpool pool from the string that `oncebox --database-url` takes.
///
/// The string is a URL or a list of `key=value`, as for psql. `PG*` variables, service files and
/// `~/.pgpass` fill its gaps, and `sslmode` and the other TLS keywords mean what they do to libpq.
///
/// The pool has deadpool's default size and timeouts, and connects on first use. It puts no limit
/// on statements, locks or transactions. Unless the string says otherwise, a connection has 10
/// seconds to log in (`connect_timeout`), and is closed when the server's machine has taken no data
/// for about 30 seconds (`keepalives_*` and `tcp_user_timeout`).
///
/// ```
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let url = "postgres://shop@localhost/shop?sslmode=require";
/// let pool = oncebox_connect::pool_builder(url)?.max_size(16).build()?;
/// assert_eq!(pool.status().max_size, 16);
/// # Ok(()) }
/// ```
///
/// # Errors
/// If the string, a variable or a file that they name cannot be used. The message shows no password.
pub fn pool_builder(database_url: &str) -> Result<PoolBuilder, Error> {
    service_target(database_url).map(builder)
}

/// As [`pool_builder`], with a password that is fetched again as it expires. While there is none, the pool
/// reports a timeout, and the cause is logged.
///
/// # Errors
/// As [`pool_builder`].
pub fn pool_builder_with(
    database_url: &str,
    passwords: PasswordSource,
) -> Result<PoolBuilder, Error> {
    let target = service_target(database_url)?;
    Ok(builder(target.with_passwords(passwords)))
}

fn service_target(database_url: &str) -> Result<Target, Error> {
    let mut target = Target::parse(database_url)?;
    if !target.is_named {
        // Under the default name, an operator would take the service's transactions for oncebox's.
        target.login.application_name("");
    }
    Ok(target)
}

/// For oncebox's own commands: a pool of at most `size` connections. It connects on first use.
pub fn pool(target: &Target, size: usize) -> Result<Pool, Error> {
    let pool = builder(target.clone()).max_size(size).build();
    pool.map_err(|error| Error::settings(error.to_string()))
}

fn builder(target: Target) -> PoolBuilder {
    let manager = Manager::from_connect(Config::new(), Connector(target), ManagerConfig::default());
    // Without a runtime, deadpool refuses every timeout.
    Pool::builder(manager).runtime(Runtime::Tokio1)
}

struct Connector(Target);

impl Connect for Connector {
    fn connect(
        &self,
        _: &Config,
    ) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        Box::pin(async {
            let connected = try_servers(&self.0).await;
            connected
                .map(|connected| (connected.client, connected.task))
                .map_err(|mut failures| driver_error(failures.pop().map(|last| last.1)))
        })
    }
}

fn driver_error(failure: Option<Failure>) -> tokio_postgres::Error {
    match failure {
        Some(Failure::Driver(error)) => error,
        Some(Failure::Both(both)) => driver_error((*both).into_iter().next()),
        // deadpool takes only the driver's error type, and this is its one constructor.
        Some(Failure::TimedOut(_) | Failure::NoPassword(_)) | None => {
            tokio_postgres::Error::__private_api_timeout()
        }
    }
}
