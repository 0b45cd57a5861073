//! Every fault, and the kind under which it is chosen and reported.

use clap::ValueEnum;

use super::ambush::{Harm, Step};
use super::backlogs::{Flaw, Moment};
use super::leaders::Partitions;
use super::network::{Link, Trouble};
use super::pooler::PoolerFault;
use super::processes::{Blow, Victim};
use super::servers::{BrokerRole, PostgresFault};
use super::topics::{Creation, Request};
use super::waits::Obstacle;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Process(Victim, Blow),
    Ambush(Step, Harm),
    Rebalance,
    Network(Link, Trouble),
    Pooler(PoolerFault),
    Postgres(PostgresFault),
    Wait(Obstacle),
    KillBroker(BrokerRole),
    FreezeBroker(BrokerRole),
    MoveLeaders(Partitions),
    Reassign(Partitions),
    NewTopic(Creation),
    RefuseProduce(Request),
    Flood(Flaw),
    Analyze(Moment),
    LongTransaction,
}

/// A kind of fault: a value of `--faults`, and a row of the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Family {
    RelayKilled,
    RelayFrozen,
    RelayRestarted,
    RelayRequestLost,
    ServiceKilled,
    ServiceFrozen,
    ServiceRestarted,
    HandlerCommitLost,
    Rebalance,
    Network,
    Pooler,
    PostgresCrashed,
    PostgresFrozen,
    Failover,
    StandbyAway,
    LockHeld,
    BrokerKilled,
    BrokerFrozen,
    LeadersMoved,
    Reassignment,
    NewTopic,
    ProduceRefused,
    Flood,
    Analyze,
    LongTransaction,
}

impl Fault {
    pub(super) fn family(self) -> Family {
        use {Family as F, PostgresFault::*};
        match self {
            Self::Process(Victim::Service, Blow::Kill)
            | Self::Ambush(Step::HandlerCommit, Harm::Kill) => F::ServiceKilled,
            Self::Process(Victim::Service, Blow::Freeze)
            | Self::Ambush(Step::HandlerCommit, Harm::Freeze) => F::ServiceFrozen,
            Self::Process(Victim::Service, Blow::Terminate) => F::ServiceRestarted,
            Self::Ambush(Step::HandlerCommit, _) => F::HandlerCommitLost,
            Self::Process(_, Blow::Kill) | Self::Ambush(_, Harm::Kill) => F::RelayKilled,
            Self::Process(_, Blow::Freeze) | Self::Ambush(_, Harm::Freeze) => F::RelayFrozen,
            Self::Process(_, Blow::Terminate) => F::RelayRestarted,
            Self::Ambush(..) => F::RelayRequestLost,
            Self::Rebalance => F::Rebalance,
            Self::Pooler(_) | Self::Network(Link::PoolerToPostgres, _) => F::Pooler,
            Self::Network(..) => F::Network,
            Self::Postgres(CrashPrimary | CrashReplica) => F::PostgresCrashed,
            Self::Postgres(FreezePrimary | FreezeReplica) => F::PostgresFrozen,
            Self::Postgres(Failover) => F::Failover,
            Self::Wait(Obstacle::AbsentStandby) => F::StandbyAway,
            Self::Wait(_) => F::LockHeld,
            Self::KillBroker(_) => F::BrokerKilled,
            Self::FreezeBroker(_) => F::BrokerFrozen,
            Self::MoveLeaders(_) => F::LeadersMoved,
            Self::Reassign(_) => F::Reassignment,
            Self::NewTopic(_) => F::NewTopic,
            Self::RefuseProduce(_) => F::ProduceRefused,
            Self::Flood(_) => F::Flood,
            Self::Analyze(_) => F::Analyze,
            Self::LongTransaction => F::LongTransaction,
        }
    }

    /// Whether it can leave a node's backend behind, or start or end a node.
    pub(super) fn disturbs_a_census(self) -> bool {
        matches!(
            self,
            Self::Process(..)
                | Self::Ambush(..)
                | Self::Rebalance
                | Self::Network(..)
                | Self::Pooler(_)
                | Self::Postgres(_)
                | Self::RefuseProduce(Request::FirstOfNewLeader)
        )
    }
}
