//! The kinds of fault.

use clap::ValueEnum;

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
    LoneBrokerStopped,
    LogTruncated,
    Compaction,
    Retention,
    TopicDeleted,
    Restore,
    TopicGrown,
    ClockStep,
    Operator,
}

impl Family {
    /// The last release can lose events with a lone broker, and its services read no feeds.
    pub(crate) fn is_survived_by_release(self) -> bool {
        self <= Self::LongTransaction
    }
}
