//! One job's history, as the rules see it.

use std::ops::RangeInclusive;
use std::rc::Rc;

use super::declaration::{Declaration, Sightings};
use super::run_name::is_extra;
use crate::time::{Clock, Micros};
use crate::{BlockingTransaction, Decision, Lock, RowId, Stop, Token, Uncommitted, Xid};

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
    /// As the open section, for what `beehive_job_trigger` has asked for. It moves no other run.
    Triggered = 4,
    /// As the closed section, for the runs that are none of the schedule's.
    Extra = 5,
    /// When an attempt last succeeded. This and the next outlast cleanup, and no view lists them.
    LastSuccess = 6,
    /// The moment and the state of the latest run, once cleanup has removed its record.
    LastRun = 7,
}

impl Section {
    pub const ALL: [Self; 8] = [
        Self::Closed,
        Self::Open,
        Self::Permanent,
        Self::Temporary,
        Self::Triggered,
        Self::Extra,
        Self::LastSuccess,
        Self::LastRun,
    ];

    /// Where the records of this run go once they are over.
    pub fn closed_for(run: Micros) -> Self {
        if is_extra(run) {
            Self::Extra
        } else {
            Self::Closed
        }
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Open | Self::Triggered)
    }

    /// Whether its records are of runs.
    pub fn is_scheduled(self) -> bool {
        self.is_open() || matches!(self, Self::Closed | Self::Extra)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum RecordState {
    /// No outcome has been recorded. The attempt's hold may have expired or ended all the same.
    Running,
    Succeeded,
    Failed,
    Abandoned,
    /// Its own host stopped the attempt in order to shut down. It is not counted.
    Interrupted,
    Cancelled,
    Missed,
    /// The run came due while its job was paused.
    Skipped,
    /// An attempt has been asked for, and has not begun.
    Triggered,
    /// Says only that no run up to this moment may begin. No view shows it.
    #[default]
    Watermark,
}

impl RecordState {
    pub const ALL: [Self; 10] = [
        Self::Running,
        Self::Succeeded,
        Self::Failed,
        Self::Abandoned,
        Self::Interrupted,
        Self::Cancelled,
        Self::Missed,
        Self::Skipped,
        Self::Triggered,
        Self::Watermark,
    ];

    /// As it is stored and shown.
    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Abandoned => "abandoned",
            Self::Interrupted => "interrupted",
            Self::Cancelled => "cancelled",
            Self::Missed => "missed",
            Self::Skipped => "skipped",
            Self::Triggered => "triggered",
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
    /// Set if the record sums up a gap: every run from this one to the one `at` was passed over.
    pub missed_since: Option<Micros>,
    pub state: RecordState,
    pub attempt: Option<Attempt>,
    /// An administrator has recalled the attempt, so it ends as cancelled whatever its host says.
    pub is_cancelled: bool,
    /// What a write stores as the error, in place of any earlier one. It is never read.
    pub error: Option<Rc<str>>,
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
    /// How many attempts the run gets, by the call that began this one.
    pub limit: i32,
    /// How many of the run's earlier attempts failed, as opposed to being abandoned.
    pub earlier_failures: i32,
    /// How many of them were interrupted.
    pub interruptions: i32,
    pub started_at: Micros,
    /// When it times out. While it has its hold, that tells, since it goes by the steady clock.
    pub deadline: Option<Micros>,
}

impl Attempt {
    pub(super) fn first(limit: i32) -> Self {
        Self {
            number: 1,
            limit,
            ..Self::default()
        }
    }

    /// How many of the run's attempts up to this one count towards its limit.
    pub fn counted(&self) -> i32 {
        self.number.saturating_sub(self.interruptions)
    }
}

impl Record {
    pub fn is_settled(&self) -> bool {
        self.uncommitted.is_none()
    }

    /// The open transaction that is changing this tuple.
    pub(super) fn writer(&self) -> Option<BlockingTransaction> {
        BlockingTransaction::writing(self.uncommitted, self.allowance)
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

    /// The numbers of the attempt that would follow this one, which is over.
    pub(super) fn next_attempt(&self) -> Option<Attempt> {
        let last = self.attempt.as_ref()?;
        let plus_if = |count: i32, state| count.saturating_add((self.state == state).into());
        Some(Attempt {
            number: last.number.saturating_add(1),
            earlier_failures: plus_if(last.earlier_failures, RecordState::Failed),
            interruptions: plus_if(last.interruptions, RecordState::Interrupted),
            ..Attempt::first(last.limit)
        })
    }

    /// This running record once its attempt has ended `at` that moment, in this `state` unless it
    /// was cancelled or has timed out.
    pub(super) fn ended(
        &self,
        state: RecordState,
        at: Micros,
        has_timed_out: bool,
        error: Option<Rc<str>>,
    ) -> Self {
        let (state, error) = if self.is_cancelled {
            (RecordState::Cancelled, None)
        } else if has_timed_out {
            let told = error.map_or_else(String::new, |error| format!(": {error}"));
            (RecordState::Failed, Some(format!("timed out{told}").into()))
        } else {
            (state, error)
        };
        Self {
            state,
            error,
            ended_at: Some(at),
            ..self.clone()
        }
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

/// One job's records and its declaration, which nobody else writes for as long as this value lives.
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

    /// How many seconds the zone is ahead of UTC at a moment.
    fn utc_offset(&self, zone: &str, moment: Micros) -> i32;

    /// The tuples of the job's declaration. Only a restore leaves two rows, and the first counts.
    fn declarations(&self) -> Vec<Declaration>;

    /// Adds a declaration, or replaces or deletes a settled one. The commit must be flushed.
    fn declare(&self, old: Option<&Declaration>, new: Option<&Declaration>);

    /// Overwrites a settled declaration's sightings, outside any transaction.
    fn note_claim(&self, declaration: &Declaration, seen: Sightings);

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
