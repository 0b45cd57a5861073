//! A pool whose connections are made like any other [`Target`]'s.

use deadpool_postgres::{Connect, Manager, ManagerConfig, Pool};
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config};

use super::{connect::try_servers, failure::Failure, target::Target};
use crate::error::Error;

/// A pool of at most `size` connections. It connects on first use.
pub fn pool(target: &Target, size: usize) -> Result<Pool, Error> {
    let connector = Connector(target.clone());
    let manager = Manager::from_connect(Config::new(), connector, ManagerConfig::default());
    let pool = Pool::builder(manager).max_size(size).build();
    pool.map_err(|error| Error::settings(error.to_string()))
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
        Some(Failure::TimedOut(_)) | None => tokio_postgres::Error::__private_api_timeout(),
    }
}
