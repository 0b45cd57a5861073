//! Every fault, and the kind under which it is chosen and reported.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::family::Family;
use crate::feed::Defect;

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
    StopLoneBroker(Sequel),
    Truncate(Pace),
    Compact,
    Expire,
    DeleteFeed(Pace),
    DeleteParcels,
    Restore(Backup),
    /// A topic gains a partition, and the database then goes back to before that.
    GrowAndRestore(Backup),
    /// By so many seconds, and later back.
    StepClock(i64),
    BadMessage(Defect),
    BadEvent(Defect),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Victim {
    Leader,
    AnyRelay,
    Service,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Blow {
    Kill,
    Freeze,
    Terminate,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Claim,
    Fetch,
    KafkaCommit,
    Settle,
    /// Not the settle of a recovery, which may have nothing to delete.
    SettleOfPublished,
    HandlerCommit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Harm {
    Kill,
    Freeze,
    LoseRequest,
    LoseReply,
    SwallowReply,
    Delay,
    /// No one is left who knows that the request was due.
    KillAndLoseRequest,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Link {
    LeaderToPostgres,
    ServiceToPostgres,
    TellersToPostgres,
    ClientsToBroker,
    PoolerToPostgres,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Trouble {
    Cut,
    Refuse,
    Delay,
    Swallow,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum PoolerFault {
    Freeze,
    /// It drops all connections on both sides, and lets new clients wait.
    DropConnections,
    /// It replaces each connection to Postgres once that is free.
    Reconnect,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum PostgresFault {
    CrashPrimary,
    CrashReplica,
    FreezePrimary,
    FreezeReplica,
    Failover,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum BrokerRole {
    Any,
    TransactionCoordinator,
    GroupCoordinator(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Obstacle {
    /// Every commit waits.
    AbsentStandby,
    /// The lease's row and the accounts, as under a forgotten transaction.
    LockedRows,
    /// The lease's table and the inbox, as under a careless migration.
    LockedTables,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Partitions {
    Bank,
    Parcels,
    Marker,
    /// Those whose leaders coordinate transactions and groups.
    Coordinators,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Creation {
    /// The relay may learn of the topic before its leaders do.
    JustBeforeItsEvents,
    /// The relay must hold the topic, and release it unaided.
    AfterItsEvents,
}

/// The Produce request to refuse.
#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    FirstToNewTopic,
    FirstOfNewLeader,
    NextTo(&'static str),
}

/// Why Kafka cannot take the events of a flood.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    TooOld,
    FromTheFuture,
    TooLarge,
    NoKey,
    NoSuchPartition,
    NoSuchTopic,
}

/// When the statistics are taken.
#[derive(Clone, Copy, Debug)]
pub(super) enum Moment {
    /// They then describe a quiet outbox while it is full.
    BeforeBacklog,
    /// They then describe a full outbox while it is quiet.
    AtPeakOfBacklog,
}

/// What the relay has for a topic once its lone broker is back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sequel {
    /// An oversized event, which aborts its batch.
    Abort,
    Silence,
}

/// How the consumer gets on with a feed while Kafka loses its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pace {
    Full,
    /// Its client has fetched far ahead of the handlers.
    Slow,
    Stopped,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Backup {
    /// A copy of the files, which another server takes over.
    Files,
    /// A dump, which replaces the database in the running server.
    Dump,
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
            Self::Process(_, Blow::Kill)
            | Self::Ambush(_, Harm::Kill | Harm::KillAndLoseRequest) => F::RelayKilled,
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
            Self::StopLoneBroker(_) => F::LoneBrokerStopped,
            Self::Truncate(_) => F::LogTruncated,
            Self::Compact => F::Compaction,
            Self::Expire => F::Retention,
            Self::DeleteFeed(_) | Self::DeleteParcels => F::TopicDeleted,
            Self::Restore(_) => F::Restore,
            Self::GrowAndRestore(_) => F::TopicGrown,
            Self::StepClock(_) => F::ClockStep,
            Self::BadMessage(_) | Self::BadEvent(_) => F::Operator,
        }
    }

    /// Whether it takes a broker or a replica away from its very beginning.
    pub(super) fn needs_all_brokers(self) -> bool {
        matches!(
            self,
            Self::KillBroker(_) | Self::FreezeBroker(_) | Self::Reassign(_)
        )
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

/// How long a fault lasts.
pub(super) fn seconds(random: &mut Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(random.u64(range.start * 1000..range.end * 1000))
}
