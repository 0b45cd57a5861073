//! What every part of a running consumer reads.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{
    attempt::{handler::Handler, shared::Sharing},
    blame::{blocked::LastBlocker, crash_guard::CrashGuard, sentinel::Sentinel},
    config::Config,
    report::{activity::Activity, health::Health, outages::Outages},
};
use crate::{
    error::Error,
    store::{
        handle::{SessionStore, Store},
        identity::{self, Identity},
    },
};

/// A consumer without its source. It outlives sessions.
#[derive(Clone)]
pub(crate) struct Definition {
    pub(crate) store: Store,
    pub(crate) config: Arc<Config>,
    pub(crate) health: Health,
    pub(super) handler: Arc<Handler>,
    crash_guard: Arc<CrashGuard>,
}

impl Definition {
    pub(crate) fn new(store: Store, config: Config, handler: Handler) -> Self {
        Self {
            store,
            config: config.into(),
            handler: handler.into(),
            health: Health::default(),
            crash_guard: Arc::default(),
        }
    }

    /// For one run of the consumer.
    pub(super) fn new_activity(&self) -> Arc<Activity> {
        Arc::new(Activity::new(self.config.handler_timeout))
    }
}

/// A [`Definition`] for the length of one session.
pub(crate) struct Context {
    pub(crate) store: SessionStore,
    pub(crate) config: Arc<Config>,
    pub(crate) handler: Arc<Handler>,
    pub(crate) crash_guard: Arc<CrashGuard>,
    pub(crate) outages: Outages,
    pub(crate) activity: Arc<Activity>,
    /// The consumer's salt and whose ids are bare. Cached for one session, since a restore can change them.
    identity: Mutex<Option<Arc<Identity>>>,
    pub(super) sharing: Sharing,
    /// A permit for each handler that may run at once.
    pub(super) handlers: Semaphore,
    pub(super) sentinel: Sentinel,
    pub(super) last_blocker: LastBlocker,
}

impl Context {
    /// With a `server`, claims fail on any other run of Postgres.
    pub(super) fn new(
        definition: &Definition,
        activity: Arc<Activity>,
        server: Option<i64>,
    ) -> Self {
        let Definition {
            store,
            config,
            handler,
            crash_guard,
            health: _,
        } = definition.clone();
        Self {
            outages: Outages::new(store.config.name.clone(), activity.clone()),
            activity,
            store: SessionStore::new(store, server, config.handler_timeout),
            handlers: Semaphore::new(config.concurrency),
            sentinel: Sentinel::default(),
            last_blocker: LastBlocker::default(),
            config,
            handler,
            crash_guard,
            identity: Mutex::default(),
            sharing: Sharing::default(),
        }
    }

    /// It may need a connection, so call it outside any transaction.
    pub(crate) async fn identity(&self) -> Result<Arc<Identity>, Error> {
        let known = self.identity.lock().clone();
        match known {
            Some(known) => Ok(known),
            None => self.settle_identity(None, false).await,
        }
    }

    /// Asks Postgres afresh, through [`identity::settle`].
    pub(crate) async fn settle_identity(
        &self,
        source: Option<&[u8]>,
        qualifies: bool,
    ) -> Result<Arc<Identity>, Error> {
        let settle = identity::settle(&self.store, &self.config.topics, source, qualifies);
        let settled = Arc::new(Box::pin(settle).await?);
        Ok(self.identity.lock().insert(settled).clone())
    }

    /// The consumer's name.
    pub(crate) fn name(&self) -> &Arc<str> {
        &self.store.config.name
    }

    /// An `oncebox` command line for this consumer's schema.
    pub(crate) fn command(&self, arguments: &str) -> String {
        self.store.config.schema.command(arguments)
    }
}
