//! The branch: a second Postgres with a relay of its own, which is restored and whose clock steps.
//!
//! The bank's database never forgets and keeps the true time, so it can judge what the branch sends.

use std::path::Path;
use std::slice;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use oncebox_harness::{Database, Postgres, Proxy};

use crate::feed;
use crate::logins::{self, Isolation};
use crate::node::Node;
use crate::plan::Plan;

/// Gives a service the branch's address. One without it reads no feed.
pub(crate) const VARIABLE: &str = "ONCEBOX_CHAOS_BRANCH";

pub(crate) struct Branch {
    /// Locked for the length of a fault.
    pub(crate) postgres: tokio::sync::Mutex<Postgres>,
    /// The relay and all services pass through it.
    pub(crate) proxy: Proxy,
    pub(crate) relay: Arc<Node>,
    database: Mutex<Database>,
}

impl Branch {
    pub(crate) async fn start_postgres(
        relay: &Plan,
        isolation: Isolation,
    ) -> Result<(Postgres, Database)> {
        let postgres = Postgres::builder().own_clock().start().await?;
        let database = postgres.database().await?;
        let mut client = database.connect().await?;
        oncebox_migrations::migrate(&mut client, &Default::default()).await?;
        client.batch_execute(feed::SCHEMA).await?;
        logins::create(&client, slice::from_ref(relay), isolation, None).await?;
        Ok((postgres, database))
    }

    pub(crate) fn new(
        (postgres, database): (Postgres, Database),
        relay: &Plan,
        brokers: &str,
        logs: &Path,
    ) -> Result<Self> {
        let proxy = Proxy::to(database.port())?;
        let relay = Node::new(relay, &database.via(proxy.port()), brokers, &[], logs)?;
        Ok(Self {
            postgres: postgres.into(),
            proxy,
            relay: Arc::new(relay),
            database: Mutex::new(database),
        })
    }

    /// Its database on the present server, with no proxy between.
    pub(crate) fn database(&self) -> Database {
        self.database.lock().unwrap().clone()
    }

    pub(crate) fn url_for_services(&self) -> String {
        logins::log_in(&self.database().via(self.proxy.port()), logins::CLERK).url()
    }

    /// Sends everyone's new connections to another server.
    pub(crate) fn route_to(&self, server: &Postgres) {
        let database = self.database().via(server.port());
        *self.database.lock().unwrap() = database;
        self.proxy.retarget(server.port());
    }
}
