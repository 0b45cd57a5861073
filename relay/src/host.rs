//! What the supervisor leaves to the process that it runs in. `relay.rs` has the plain answers.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

use crate::{
    config::Config,
    error::Error,
    fault::Fault,
    lead::Leader,
    store::{Lease, Store},
};

/// A relay's connections, which are closed together.
pub(crate) struct Connections<Permit> {
    /// For the lease and stamped statements.
    pub(crate) control: Store,
    /// For fetching, if the host has opened one. A standby has none.
    pub(crate) fetch: Option<Store>,
    pub(crate) permit: Permit,
}

pub(crate) trait Host {
    /// The right to be connected.
    type Permit;

    /// How often a standby tries for the lease.
    const STANDBY_INTERVAL: Duration;
    /// Between tries in an outage.
    const LONGEST_WAIT: Duration;
    /// For each part of stopping. What is left undone, the next leader's recovery does.
    const STOP_TIMEOUT: Duration;
    /// Whether a wrong setting or schema ends the relay, if it is found at the start.
    const FAILS_AT_START: bool;

    async fn permit(&self) -> Self::Permit;

    /// Sees the lease after each try to take it, and may object.
    fn check_lease(&mut self, _: &Lease) -> Result<(), Error> {
        Ok(())
    }

    /// May put off a term while it keeps the lease. It returns `None` only when it is `stopping`.
    async fn await_work(
        &mut self,
        _: &mut Leader,
        connections: Connections<Self::Permit>,
        _: &mut Lease,
        _stopping: &mut watch::Receiver<bool>,
    ) -> Result<Option<Connections<Self::Permit>>, Fault> {
        Ok(Some(connections))
    }

    /// Calls [`Leader::lead`] with the means for a term.
    async fn lead(
        &mut self,
        leader: &mut Leader,
        connections: &mut Connections<Self::Permit>,
        lease: &Lease,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<(), Fault>;

    /// Hears how an attempt to lead has ended, before the supervisor reacts to that.
    fn end_attempt(&mut self, _: Option<&Fault>) {}

    /// Waits at least this long before the next attempt. It may close the connections.
    async fn wait(&mut self, time: Duration, _: &mut Option<Connections<Self::Permit>>);
}

impl<Permit> Connections<Permit> {
    pub(crate) async fn open(config: &Arc<Config>, permit: Permit) -> Result<Self, Error> {
        Ok(Self {
            control: Store::connect(config).await?,
            fetch: None,
            permit,
        })
    }
}
