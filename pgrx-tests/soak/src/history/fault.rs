//! The faults of a run.

use std::fmt;

use clap::ValueEnum;
use strum::{Display, EnumIter};

use super::Time;

/// What can be done to the servers or to a client.
#[derive(Clone, Copy, Debug, Display, EnumIter, PartialEq, Eq, ValueEnum)]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum FaultKind {
    KillBackend,
    KillServer,
    FastRestart,
    LongOutage,
    RestartLoop,
    SynchronousFailover,
    LaggingFailover,
    Restore,
    TerminateBackends,
    CancelQueries,
    StatementTimeout,
    LockTimeout,
    ClockForward,
    ClockBack,
    FreezeInTransaction,
    FreezeBeforeSync,
    FreezeGuardedWriter,
    Dump,
    Repack,
    Vacuum,
    VacuumFull,
    QueuedCommand,
    Cluster,
    Reindex,
    ReindexConcurrently,
    StallStandby,
    RestartStandby,
    PromoteLagging,
    PromoteStalled,
    PromoteStopped,
    PromoteTwice,
    Switchover,
    KillPostgres,
    KillPrimary,
    KillStandby,
    FreezePrimary,
    FreezePatroni,
    FreezeStandby,
    PartitionPrimary,
    PartitionEtcd,
    PartitionStandbys,
    Upgrade,
}

/// The servers that a kind of fault needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Any,
    /// Those that the soak itself starts, stops and promotes.
    Plain,
    /// A primary that always has an asynchronous standby.
    Asynchronous,
    Patroni,
}

impl FaultKind {
    /// The servers that it needs.
    pub fn scope(self) -> Scope {
        use FaultKind::*;
        match self {
            KillBackend | TerminateBackends | CancelQueries | StatementTimeout | LockTimeout
            | FreezeInTransaction | FreezeBeforeSync | FreezeGuardedWriter | Dump | Repack
            | Vacuum | VacuumFull | QueuedCommand | Cluster | Reindex | ReindexConcurrently => {
                Scope::Any
            }
            KillServer | FastRestart | LongOutage | RestartLoop | SynchronousFailover
            | LaggingFailover | Restore | ClockForward | ClockBack | Upgrade => Scope::Plain,
            StallStandby | RestartStandby | PromoteLagging | PromoteStalled | PromoteStopped
            | PromoteTwice => Scope::Asynchronous,
            Switchover | KillPostgres | KillPrimary | KillStandby | FreezePrimary
            | FreezePatroni | FreezeStandby | PartitionPrimary | PartitionEtcd
            | PartitionStandbys => Scope::Patroni,
        }
    }

    /// Whether servers of this scope can have it.
    pub fn fits(self, scope: Scope) -> bool {
        [Scope::Any, scope].contains(&self.scope())
    }

    /// Whether it updates the extension from 0.2.0, which can happen only once in a run.
    pub fn is_upgrade(self) -> bool {
        self == Self::Upgrade
    }

    /// Whether it steps the servers' wall clock.
    pub fn steps_clock(self) -> bool {
        matches!(self, Self::ClockForward | Self::ClockBack)
    }

    /// Whether it runs a command that needs one of beehive's tables to itself.
    pub fn locks_tables(self) -> bool {
        use FaultKind::*;
        matches!(
            self,
            Repack | VacuumFull | QueuedCommand | Cluster | Reindex | Upgrade
        )
    }

    /// Whether Patroni answers it with a promotion while the old primary is not down for good.
    pub fn leaves_two_primaries(self) -> bool {
        matches!(
            self,
            Self::FreezePrimary
                | Self::FreezePatroni
                | Self::PartitionPrimary
                | Self::PartitionEtcd
        )
    }

    /// Whether it breaks the connections of clients that did nothing wrong.
    pub fn disconnects(self) -> bool {
        matches!(
            self,
            Self::KillBackend
                | Self::KillServer
                | Self::FastRestart
                | Self::LongOutage
                | Self::RestartLoop
                | Self::SynchronousFailover
                | Self::LaggingFailover
                | Self::Restore
                | Self::Upgrade
                | Self::TerminateBackends
                | Self::PromoteLagging
                | Self::PromoteStalled
                | Self::PromoteStopped
                | Self::PromoteTwice
                | Self::Switchover
                | Self::KillPostgres
                | Self::KillPrimary
                | Self::FreezePrimary
                | Self::FreezePatroni
                | Self::PartitionPrimary
                | Self::PartitionEtcd
        )
    }

    /// Whether it cancels the statements of clients.
    pub fn cancels(self) -> bool {
        matches!(
            self,
            Self::CancelQueries
                | Self::StatementTimeout
                | Self::LockTimeout
                | Self::KillStandby
                | Self::FreezeStandby
                | Self::FreezePatroni
                | Self::PartitionPrimary
                | Self::PartitionEtcd
                | Self::PartitionStandbys
        )
    }
}

/// Something that a fault did which changes what a holder may count on.
#[derive(Clone, Copy, Debug)]
pub enum Effect {
    /// `server` had stopped serving calls by `down`, and neither it nor a successor did before `up`.
    Outage { server: u16, down: Time, up: Time },
    /// The standby of `server` was promoted, perhaps while that still ran, no earlier than `at`.
    Promotion { server: u16, at: Time },
    /// The successor of `server` had all that it acknowledged before `since`, and perhaps nothing more.
    LostCommits { server: u16, since: Time },
    /// A promoted server had to grant nothing for a while.
    Pause(Pause),
}

/// The time after a promotion in which nothing is granted.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    /// The server that was promoted.
    pub server: u16,
    /// It was promoted no earlier than this.
    pub from: Time,
    /// The pause has to last until then.
    pub until: Time,
    /// The pause has to be over by then.
    pub over: Time,
}

/// One fault.
#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub start: Time,
    /// From when locks must change hands again. For a frozen client, that is when it froze.
    pub end: Time,
    pub effects: Vec<Effect>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, end) = (self.start.as_secs_f64(), self.end.as_secs_f64());
        write!(f, "{start:11.6} to {end:11.6}  fault {}", self.kind)
    }
}
