//! A database for one test.

use deadpool_postgres::{Object, Pool, PoolError};
use oncebox_core::DatabaseError;
use uuid::Uuid;

use crate::error::{Error, Result};

pub(crate) fn pool(url: &str, size: usize) -> Result<Pool> {
    oncebox_connect::pool_builder(url)?
        .max_size(size)
        .build()
        .map_err(Error::new)
}

pub(crate) async fn connect(url: &str) -> Result<Object> {
    pool(url, 1)?.get().await.map_err(|error| match error {
        PoolError::Backend(error) => Error::new(format_args!(
            "cannot reach the test's Postgres: {}",
            DatabaseError::from(error)
        )),
        other => Error::new(other),
    })
}

/// A new, empty database, which is removed when this is dropped.
pub(crate) struct Scratch {
    server: String,
    name: String,
}

impl Scratch {
    pub(crate) async fn create(server: &str) -> Result<Self> {
        let name = format!("oncebox_test_{}", Uuid::new_v4().simple());
        let created = connect(server)
            .await?
            .batch_execute(&format!("create database {name}"))
            .await;
        created.map_err(|error| {
            Error::new(format_args!(
                "cannot make a database for the test, whose role needs CREATEDB: {}",
                DatabaseError::from(error)
            ))
        })?;
        Ok(Self {
            server: server.trim().to_owned(),
            name,
        })
    }

    /// The server's string with our name. A later `dbname` wins in every driver.
    pub(crate) fn url(&self) -> String {
        let is_url = ["postgres://", "postgresql://"]
            .iter()
            .any(|scheme| self.server.starts_with(scheme));
        let joint = match (is_url, self.server.contains('?')) {
            (false, _) => ' ',
            (true, true) => '&',
            (true, false) => '?',
        };
        format!("{}{joint}dbname={}", self.server, self.name)
    }
}

/// On a thread with a runtime of its own, since the test's is about to end.
impl Drop for Scratch {
    fn drop(&mut self) {
        let remove = async {
            let sql = format!("drop database {} with (force)", self.name);
            Result::<()>::Ok(connect(&self.server).await?.batch_execute(&sql).await?)
        };
        let remove = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .map_err(Error::new)?
                .block_on(remove)
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(remove).join()) {
            eprintln!("the test's database {} is left behind: {error}", self.name);
        }
    }
}
