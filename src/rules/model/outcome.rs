//! What a plan does, and what follows from that for statistics and durability.

use crate::Counter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The call only read.
    Unchanged,
    /// The caller was refused a lock because it has that lock already.
    Refused,
    /// The caller has a new hold, with a new token.
    Granted,
    /// The lease of the caller's hold or request has started again.
    Renewed(Renewal),
    Heartbeat(Renewal),
    /// The caller's request has joined the wait queue, or has been written again.
    Enqueued,
    /// The caller has undone one re-entry of its hold.
    ReentryUndone,
    /// The caller has given up its hold or its request.
    Released,
    /// The caller has dropped its notices or, as its node leaves, its request, but no hold.
    Withdrawn,
    /// A free lock has been made.
    Created,
    /// The lock's limit on permits has been stored or removed.
    LimitSet,
    /// An intent has been written, for a stake that the same transaction writes.
    IntentAdded,
    /// An intent has been removed, since its stake has ended.
    IntentRemoved,
    /// A job has finished, and its hold stays as the record of that.
    JobFinished,
    /// An administrator has ended other holders' stakes.
    Forced,
    /// An administrator has recalled holds.
    Recalled,
    /// One batch of expired stakes has been ended, ahead of a grant.
    Cleared,
    /// Cleanup has removed a row.
    CleanedUp,
}

/// What a renewal or a heartbeat writes. A *plain* one changes the stamp of one row, and no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Renewal {
    /// Plain, and the grace after a restart makes up for it if a crash loses it.
    Plain,
    /// Plain, but the grace would not make up for its loss.
    PlainFlushed,
    /// More than a stamp changes: the lease, say, or the metadata, or a node's first heartbeat.
    Rewrite,
}

impl Outcome {
    /// The counter of `beehive_stats` that goes up by one. Takeovers and forced unlocks are counted
    /// by their events instead, since one plan may have many.
    pub fn counter(self) -> Option<Counter> {
        match self {
            Self::Refused => Some(Counter::Refusals),
            Self::Granted => Some(Counter::Grants),
            Self::Renewed(_) => Some(Counter::Renewals),
            Self::Heartbeat(_) => Some(Counter::Heartbeats),
            Self::Released => Some(Counter::Releases),
            Self::CleanedUp => Some(Counter::RowsCleaned),
            Self::Unchanged
            | Self::Enqueued
            | Self::ReentryUndone
            | Self::Withdrawn
            | Self::Created
            | Self::LimitSet
            | Self::IntentAdded
            | Self::IntentRemoved
            | Self::JobFinished
            | Self::Forced
            | Self::Recalled
            | Self::Cleared => None,
        }
    }

    /// How durable the commit must be. What a client acts on must survive a crash. A release that a
    /// crash loses only keeps the lock taken until its lease is over.
    pub fn flush(self) -> Flush {
        match self {
            Self::Unchanged
            | Self::Refused
            | Self::CleanedUp
            | Self::IntentRemoved
            | Self::Renewed(Renewal::Plain)
            | Self::Heartbeat(Renewal::Plain) => Flush::Optional,
            Self::ReentryUndone
            | Self::Released
            | Self::Withdrawn
            | Self::Created
            | Self::Cleared => Flush::AsConfigured,
            Self::Granted
            | Self::Renewed(_)
            | Self::Heartbeat(_)
            | Self::Enqueued
            | Self::LimitSet
            | Self::IntentAdded
            | Self::JobFinished
            | Self::Forced
            | Self::Recalled => Flush::Required,
        }
    }

    /// Whether the flush is optional only because of the grace after a restart. The commit must
    /// then be judged by [`crate::liveness::durability::at_commit`].
    pub fn relies_on_grace(self) -> bool {
        self.renewal() == Some(Renewal::Plain)
    }

    /// Whether the plan's only change is to the stamp of one row.
    pub fn is_plain_renewal(self) -> bool {
        matches!(self.renewal(), Some(Renewal::Plain | Renewal::PlainFlushed))
    }

    fn renewal(self) -> Option<Renewal> {
        match self {
            Self::Renewed(renewal) | Self::Heartbeat(renewal) => Some(renewal),
            _ => None,
        }
    }
}

/// Whether a commit waits for the disk, in rising order: a transaction needs
/// the greatest of what its calls need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Flush {
    /// Nothing was written, or only what may be lost. A transaction that has an id commits as
    /// `synchronous_commit` says all the same, since it may have writes that are not beehive's.
    #[default]
    Optional,
    /// As `synchronous_commit` says.
    AsConfigured,
    /// Whatever `synchronous_commit` says.
    Required,
}
