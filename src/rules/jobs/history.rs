//! One job's history, as the rules see it.

use std::ops::RangeInclusive;
use std::rc::Rc;

use crate::time::{Clock, Micros};
use crate::{Decision, Lock, RowId, Stop, Token, Uncommitted, Xid};

pub const ALL_TIME: RangeInclusive<Micros> = -Micros::MAX..=Micros::MAX;

/// A job's records are sorted into sections, so that `beehive_job_claim` reads only the few that
/// matter to it. The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Section {
    /// What is over: missed runs, and attempts that no longer decide what comes next.
    #[default]
    Closed = 0,
    /// The latest attempt of each run that is not over: it is running, or a retry may follow it.
    Open = 1,
    /// The attempts of a permanent job of `beehive_job_start`. They decide nothing.
    Permanent = 2,
    /// The failures of a temporary job of `beehive_job_start`.
    Temporary = 3,
}

impl Section {
    pub const ALL: [Self; 4] = [Self::Closed, Self::Open, Self::Permanent, Self::Temporary];

    pub fn is_scheduled(self) -> bool {
        matches!(self, Self::Closed | Self::Open)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum RecordState {
    /// No outcome has been recorded. The attempt's hold may have expired or ended all the same.
    Running,
    Succeeded,
    Failed,
    Abandoned,
    Missed,
    /// Says only that no run up to this moment may begin. No view shows it.
    #[default]
    Watermark,
}

impl RecordState {
    pub const ALL: [Self; 6] = [
        Self::Running,
        Self::Succeeded,
        Self::Failed,
        Self::Abandoned,
        Self::Missed,
        Self::Watermark,
    ];

    /// As it is stored and shown.
    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Abandoned => "abandoned",
            Self::Missed => "missed",
            Self::Watermark => "watermark",
        }
    }
}

/// One tuple of one row of a job's history. Its times are on the wall clock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Record {
    pub id: RowId,
    /// Set while another transaction is changing this tuple.
    pub uncommitted: Option<Uncommitted>,
    pub section: Section,
    /// The run's moment. For a job of `beehive_job_start`, when the attempt began.
    pub at: Micros,
    /// Set if the record sums up a gap: every run from this one to the one `at` was missed.
    pub missed_since: Option<Micros>,
    pub state: RecordState,
    pub attempt: Option<Attempt>,
    /// When the attempt ended, or the record of something else was written.
    pub ended_at: Option<Micros>,
    /// No run before this moment was open when the record was made, and so none will be again.
    /// Searching the open section no further back skips the dead rows that an old snapshot keeps.
    pub oldest_open: Micros,
    /// How long the transaction that wrote this tuple may stall before it is evicted.
    pub allowance: Micros,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attempt {
    /// The lock that the attempt holds while it runs.
    pub lock: Rc<str>,
    pub node: Rc<str>,
    pub token: Token,
    /// From 1.
    pub number: i32,
    /// The `max_attempts` of the call that began this attempt.
    pub limit: i32,
    /// How many of the run's earlier attempts failed, as opposed to being abandoned.
    pub earlier_failures: i32,
    pub started_at: Micros,
}

impl Record {
    pub fn is_settled(&self) -> bool {
        self.uncommitted.is_none()
    }

    /// Whether this tuple is there if the open transaction that is changing it rolls back.
    pub fn is_committed(&self) -> bool {
        !self.uncommitted.is_some_and(Uncommitted::has_inserted)
    }

    /// Whether this tuple is there if that transaction commits.
    pub fn survives_commit(&self) -> bool {
        !self.uncommitted.is_some_and(Uncommitted::has_deleted)
    }

    /// The attempt, if it has no outcome yet.
    pub fn running(&self) -> Option<&Attempt> {
        (self.attempt.as_ref()).filter(|_| self.state == RecordState::Running)
    }
}

#[derive(Clone, Debug)]
pub enum RecordChange {
    Insert(Record),
    Update { old: Record, new: Record },
    Delete(Record),
}

impl RecordChange {
    pub fn removed(&self) -> Option<&Record> {
        match self {
            Self::Insert(_) => None,
            Self::Update { old, .. } | Self::Delete(old) => Some(old),
        }
    }

    pub fn written(&self) -> Option<&Record> {
        match self {
            Self::Insert(new) | Self::Update { new, .. } => Some(new),
            Self::Delete(_) => None,
        }
    }
}

/// One job's records, which nobody else writes for as long as this value lives.
///
/// Reads return the same tuples as those of a [`Lock`] do.
pub trait History {
    type Lock<'a>: Lock;

    fn job(&self) -> &str;

    fn clock(&self) -> &Clock;

    /// The records of a section whose `at` is in this range: the latest first, and of one run the
    /// last attempt first.
    fn records(&self, section: Section, at: RangeInclusive<Micros>)
    -> impl Iterator<Item = Record>;

    fn is_in_progress(&self, xid: Xid) -> bool;

    /// Changes a settled record, or adds one. Unless cleanup makes the change, the commit must be
    /// flushed.
    fn write(&self, change: RecordChange);

    /// Has a rule decide about one lock, without waiting, and writes its plan.
    fn decide<T>(
        &self,
        lock: &str,
        rule: impl Fn(&Self::Lock<'_>) -> Decision<T>,
    ) -> Result<T, Stop>;
}
