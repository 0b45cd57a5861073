//! What every part of a running consumer reads.

use std::sync::Arc;

use super::{
    attempt::{
        call::Sharing,
        handler::Handler,
        identity::{Identity, Known},
    },
    blame::crash_guard::CrashGuard,
    config::Config,
    report::{activity::Activity, health::Health, outages::Outages},
};
use crate::{
    error::Error,
    message::Message,
    record::Record,
    store::{
        handle::{SessionStore, Store},
        set_aside::row::AsideRow,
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

    pub(super) fn is_at_most_once(&self) -> bool {
        self.handler.is_at_most_once()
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
    pub(crate) identity: Identity,
    pub(super) sharing: Sharing,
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
            config,
            handler,
            crash_guard,
            identity: Identity::default(),
            sharing: Sharing::default(),
        }
    }

    /// It may need a connection, so call it outside any transaction.
    pub(super) async fn known(&self) -> Result<Arc<Known>, Error> {
        self.identity.known(&self.store, &self.config).await
    }

    /// The same goes for this.
    pub(super) async fn identify(
        &self,
        record: &Arc<Record>,
        row: Option<&AsideRow>,
    ) -> Result<Message, Error> {
        self.identity
            .identify(&self.store, &self.config, record, row)
            .await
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
