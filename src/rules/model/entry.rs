//! One tuple of one row of the lock table, as the rules see it.

use std::rc::Rc;

use crate::time::{Micros, Stamp};
use crate::{ConnectionId, Holder, Lane, Mode, RowId, Uncommitted};

/// A fencing token: greater than that of every earlier hold of the lock.
pub type Token = i64;

/// What a row stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    Hold,
    /// A place in the wait queue that outlives the call that asked for it.
    Request,
    /// Stands for nothing, and shows that the lock exists.
    #[default]
    Marker,
    /// Tells a node that one of its stakes was taken from it. See [`crate::liveness::loss`].
    Notice,
    /// Cancels a notice that its node could not delete.
    Waiver,
    /// Tells a node that one of its holds is recalled, or when it will be. See
    /// [`crate::liveness::recall`].
    RecallNotice,
    Heartbeat,
    /// Points to the stake on a path below this name. See [`crate::paths::intent`].
    Intent,
    /// The lock's stored limit, which is in `permits`.
    Limit,
    /// Means nothing any more. See [`crate::Change::Discard`].
    Discarded,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entry {
    pub id: RowId,
    /// Set while another transaction is changing this tuple.
    pub uncommitted: Option<Uncommitted>,
    pub kind: Kind,
    pub lane: Lane,
    /// The row's sort key within its lane. For a request, its ticket in the wait queue.
    pub place: i64,
    pub holder: Holder,
    pub token: Token,
    /// How many unlocks it takes to end the hold: one, plus one for each re-entry.
    pub hold_count: i32,
    pub permits: Option<i32>,
    /// How many permits a shared stake uses, if that is more than one.
    pub weight: Option<i32>,
    /// For a shared hold: the lock's shared holds used at most this many permits after this one
    /// was granted.
    pub max_sharers: i32,
    /// For a stake, the length of its lease. For a notice: how long the transaction that wrote it
    /// may stall before it is evicted.
    pub lease: Micros,
    /// When the lease last started: at the grant, or at the latest renewal.
    pub stamp: Stamp,
    /// The wall clock at the grant or the request. For a notice or a waiver, the steady clock at the
    /// last renewal of the stake that it is about.
    pub since: Micros,
    /// Set if the acquisition has had to wait: for a hold, to how long. See [`crate::queue::waits`].
    pub waited: Option<Micros>,
    /// The connection that keeps this hold alive. For a request, the connection that asked for
    /// `keep_alive`; the hold will be kept by the connection that takes the request up.
    pub keeper: Option<ConnectionId>,
    pub job: Option<Rc<Job>>,
    /// Set on the stake on a path that has ancestors, and on that stake's intents.
    pub path: Option<Rc<Path>>,
    /// Set on a hold that an administrator has recalled, and on its recall notice. A hold that has
    /// timed out has none: [`crate::liveness::recall::is_recalled`] asks for both.
    pub recall: Option<Rc<Recall>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recall {
    /// The wall clock.
    pub at: Micros,
    pub reason: Option<Rc<str>>,
}

/// What a job's hold has beyond an ordinary one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Job {
    pub name: Rc<str>,
    pub kind: JobKind,
    /// The job was started with a lease, and must be renewed like any hold while it runs.
    pub is_leased: bool,
    pub attempt: i32,
    pub started: Stamp,
    /// For how long after the job's start its lock stays taken, once the job has finished.
    pub kept_for: Micros,
    pub state: JobState,
    /// For how long after the job's start its hold can be renewed.
    pub timeout: Option<Micros>,
}

/// `retention` is for how long after the job's start its row is of use, if it never finishes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum JobKind {
    /// It may start again once it has finished. Only its failures are recorded.
    Temporary { retention: Micros },
    /// Its row outlasts it, and refuses the next start.
    Permanent { retention: Micros },
    /// An attempt at a run. The job's history, and not the row, keeps the run from being repeated.
    #[default]
    Scheduled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum JobState {
    /// Neither finished nor given up. Its hold may have expired.
    #[default]
    Running,
    /// `at` is the wall clock.
    Finished { at: Micros },
    /// Its node left before it finished. The row is nobody's, and only counts the attempts.
    GivenUp,
}

impl Job {
    pub fn is_permanent(&self) -> bool {
        matches!(self.kind, JobKind::Permanent { .. })
    }

    pub fn retention(&self) -> Micros {
        match self.kind {
            JobKind::Temporary { retention } | JobKind::Permanent { retention } => retention,
            JobKind::Scheduled => 0,
        }
    }

    pub fn finished_at(&self) -> Option<Micros> {
        match self.state {
            JobState::Finished { at } => Some(at),
            JobState::Running | JobState::GivenUp => None,
        }
    }
}

impl Entry {
    pub fn is_hold(&self) -> bool {
        self.kind == Kind::Hold
    }

    pub fn is_request(&self) -> bool {
        self.kind == Kind::Request
    }

    pub fn is_stake(&self) -> bool {
        self.is_hold() || self.is_request()
    }

    /// The row belongs to nobody. This is the column `free`.
    pub fn is_free(&self) -> bool {
        matches!(self.kind, Kind::Marker | Kind::Discarded)
    }

    /// Whether this is a stake that its node's heartbeats renew.
    pub fn lives_by_heartbeats(&self) -> bool {
        self.is_stake() && !self.has_fixed_end()
    }

    /// The mode that a stake has or asks for.
    pub fn mode(&self) -> Mode {
        match self.lane {
            Lane::Exclusive | Lane::ExclusiveQueue => Mode::Exclusive,
            Lane::Intent | Lane::IntentQueue => Mode::Intent,
            _ => Mode::shared(self.permits, self.weight()),
        }
    }

    /// How many permits a stake uses.
    pub fn weight(&self) -> i32 {
        self.weight.unwrap_or(1)
    }

    /// A tuple is *settled* if no other transaction is changing it, so that this one may.
    pub fn is_settled(&self) -> bool {
        self.uncommitted.is_none()
    }

    pub fn is_settled_exclusive_hold(&self) -> bool {
        self.is_hold() && self.lane == Lane::Exclusive && self.is_settled()
    }

    /// Another transaction has inserted this tuple, and has yet to commit.
    pub fn is_being_inserted(&self) -> bool {
        self.uncommitted.is_some_and(Uncommitted::has_inserted)
    }

    /// Another transaction has deleted or updated this tuple, and has yet to commit.
    pub fn is_being_deleted(&self) -> bool {
        self.uncommitted.is_some_and(Uncommitted::has_deleted)
    }

    /// Whether this is the record of a finished job.
    pub fn is_finished(&self) -> bool {
        (self.job.as_ref()).is_some_and(|job| job.finished_at().is_some())
    }

    /// Whether this is the record of a job that its node left unfinished.
    pub fn is_given_up(&self) -> bool {
        (self.job.as_ref()).is_some_and(|job| job.state == JobState::GivenUp)
    }

    /// Whether this is a job's hold that neither heartbeats nor an outage prolong.
    pub fn has_fixed_end(&self) -> bool {
        (self.job.as_ref()).is_some_and(|job| !job.is_leased || job.state != JobState::Running)
    }

    /// This row with its job, if it has one, in another state.
    pub(crate) fn with_job_state(&self, state: JobState) -> Self {
        let job = self.job.as_deref().cloned();
        Self {
            job: job.map(|job| Rc::new(Job { state, ..job })),
            recall: self.recall.clone().filter(|_| state == JobState::Running),
            ..self.clone()
        }
    }

    /// This job's hold, as the record of an attempt that is given up `now`.
    pub(crate) fn given_up(&self, now: Stamp) -> Self {
        Self {
            lease: 0,
            stamp: now,
            ..self.with_job_state(JobState::GivenUp)
        }
    }
}

/// A call's `token` argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenCheck {
    /// The call gave no token, and means whichever hold the caller has.
    Unchecked,
    /// SQL's NULL is `None`, and matches no hold.
    Is(Option<Token>),
}

impl TokenCheck {
    pub fn admits(self, token: Token) -> bool {
        self == Self::Unchecked || self == Self::Is(Some(token))
    }
}

/// What ties the stake on a path to its intents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path {
    pub name: Rc<str>,
    /// A request's ticket, or a hold's first token. No other stake ever has it.
    pub number: i64,
}
