//! The statistics that are kept for monitoring.

/// The counters of `beehive_stats`, in the order of its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Grants,
    Renewals,
    Refusals,
    Releases,
    Takeovers,
    Heartbeats,
    Waits,
    Timeouts,
    Deadlocks,
    Evictions,
    ForcedUnlocks,
    GuardFailures,
    RowsCleaned,
}

impl Counter {
    pub const NAMES: [&str; 13] = [
        "grants",
        "renewals",
        "refusals",
        "releases",
        "takeovers",
        "heartbeats",
        "waits",
        "timeouts",
        "deadlocks",
        "evictions",
        "forced_unlocks",
        "guard_failures",
        "rows_cleaned",
    ];
}

/// The times that `beehive_stats` adds up, in the order of its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Total {
    Waited,
    Held,
}

impl Total {
    pub const ALL: [Self; 2] = [Self::Waited, Self::Held];
}
