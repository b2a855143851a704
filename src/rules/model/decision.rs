//! What a rule returns.

use crate::time::{Micros, Stamp};
use crate::{Change, Entry, Event, Holder, Kind, Lane, Obstacle, Outcome, Ticket};

/// The most rows that one plan ends, so that neither its memory nor its time under the lock's mutex
/// grows with the lock. See [`Stop::TooManyRows`].
pub const BATCH_ROWS: usize = 128;

pub type Decision<T> = Result<Plan<T>, Stop>;

/// An answer for the caller, which is true once the changes have been written.
#[derive(Clone, Debug)]
pub struct Plan<T> {
    pub answer: T,
    pub outcome: Outcome,
    pub changes: Vec<Change>,
}

impl<T> Plan<T> {
    pub fn new(answer: T, outcome: Outcome, changes: Vec<Change>) -> Self {
        Self {
            answer,
            outcome,
            changes,
        }
    }

    /// An answer that changes nothing.
    pub fn answer(answer: T) -> Self {
        Self::new(answer, Outcome::Unchanged, Vec::new())
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Plan<U> {
        Plan::new(convert(self.answer), self.outcome, self.changes)
    }

    /// The hold or the request that this plan writes.
    pub(crate) fn stake_mut(&mut self) -> Option<&mut Entry> {
        self.changes.iter_mut().find_map(|change| match change {
            Change::Insert(new) | Change::Update { new, .. } => {
                Some(new).filter(|it| it.is_stake())
            }
            _ => None,
        })
    }

    /// For a plain renewal or heartbeat: the row as it is, and the stamp that it is to get.
    pub fn restamp(&self) -> Option<(&Entry, Stamp)> {
        match self.changes.as_slice() {
            [Change::Update { old, new, .. }] if self.outcome.is_plain_renewal() => {
                Some((old, new.stamp))
            }
            _ => None,
        }
    }

    /// The stakes that the plan ends because their nodes had sent no heartbeat. Before it writes
    /// the plan, the engine holds off those nodes' heartbeats and asks [`crate::liveness::of`]
    /// again, so that a heartbeat either prevents a takeover or finds its notice.
    pub fn expired_stakes(&self) -> impl Iterator<Item = &Entry> {
        let ended = self.changes.iter().filter_map(|change| match change {
            Change::Discard(row) | Change::Log(Event::Takeover, row) => Some(row),
            _ => None,
        });
        ended.filter(|row| row.lives_by_heartbeats())
    }

    /// The nodes whose heartbeats may be read while the plan is written: those of the expired stakes,
    /// and of any other row whose end is recorded.
    pub fn nodes_read(&self) -> impl Iterator<Item = &str> {
        let removed = self.changes.iter().filter_map(Change::removed);
        (self.expired_stakes().chain(removed)).map(|row| &*row.holder.node)
    }

    /// The nodes that the plan gives a hold or a request, or tells of a loss or a recall.
    pub fn nodes_with_news(&self) -> impl Iterator<Item = &str> {
        let is_new = matches!(self.outcome, Outcome::Granted | Outcome::Enqueued);
        let written = self.changes.iter().filter_map(Change::written);
        let news = written.filter(move |row| {
            matches!(row.kind, Kind::Notice | Kind::RecallNotice) || (is_new && row.is_stake())
        });
        news.map(|row| &*row.holder.node)
    }

    /// Whether the lock's first waiter must be woken when this plan commits, given that the waiter
    /// looks again by itself after `recheck`.
    pub fn wakes_waiters(&self, recheck: Micros) -> bool {
        match self.outcome {
            Outcome::Unchanged | Outcome::Refused | Outcome::Heartbeat(_) => false,
            // It only moves the expiry later, and the waiter wakes at the earlier one.
            plain if plain.is_plain_renewal() => false,
            Outcome::IntentAdded => self.changes.len() > 1,
            Outcome::Granted | Outcome::Renewed(_) | Outcome::Enqueued | Outcome::ReentryUndone => {
                (self.changes.iter()).any(|change| may_unblock_within(change, recheck))
            }
            Outcome::Released
            | Outcome::Withdrawn
            | Outcome::Created
            | Outcome::LimitSet
            | Outcome::IntentRemoved
            | Outcome::JobFinished
            | Outcome::Forced
            | Outcome::Recalled
            | Outcome::Cleared
            | Outcome::CleanedUp => true,
        }
    }
}

/// Whether the change removes a stake, makes it weaker, or writes one that expires within `period`.
fn may_unblock_within(change: &Change, period: Micros) -> bool {
    let outlasts = |new: &Entry| new.is_stake() && !new.is_finished() && new.lease > period;
    match change {
        Change::Insert(new) => new.is_stake() && !outlasts(new),
        Change::Update { old, new, .. } => {
            !(outlasts(new) && (new.lane == Lane::Exclusive || new.lane == old.lane))
        }
        Change::Delete(_) | Change::Discard(_) => true,
        Change::Log(..) => false,
    }
}

/// Why a rule has no plan.
#[derive(Debug)]
pub enum Stop {
    Blocked(Obstacle),
    Refused(Refusal),
    /// The plan would end more than [`BATCH_ROWS`] rows, most of them in this lane. The engine
    /// hands that lane's rows, a batch at a time, to the `clear` function in the rule's module, and
    /// then asks the rule again.
    TooManyRows(Lane),
    /// Only expired paths below the lock keep the caller from it. The engine hands each of the
    /// lock's intents to [`crate::paths::intent::take_over`], and then asks the rule again.
    ExpiredPaths(Box<Takeover>),
}

impl From<Obstacle> for Stop {
    fn from(obstacle: Obstacle) -> Self {
        Self::Blocked(obstacle)
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// An error that the call raises at once, where an [`Obstacle`] would have it wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotHeld,
    /// The caller's hold has been recalled, or has timed out.
    Recalled,
    /// The stake under the caller's node and thread is another role's.
    OtherRole,
    /// The caller holds the lock in the other mode.
    OtherMode,
    /// The caller holds the name as a plain lock, and asks for it as a path.
    NotAPath,
    /// The caller's hold has a smaller weight than the caller asks for: this one.
    LighterHold(i32),
    /// The hold is a job's or a path's, and those are always exclusive.
    NotConvertible,
    /// The pause after a promotion lasts this much longer, and the call has to wait for its end.
    Quiet(Micros),
    /// Since a promotion, the node has yet to confirm its holds by name. It need not after this long.
    UnconfirmedHolds(Micros),
    TooManyReentries,
}

/// A caller that is to have a lock once the expired paths below it have been ended.
#[derive(Clone, Debug)]
pub struct Takeover {
    pub taker: Holder,
    pub lease: Micros,
    pub ticket: Option<Ticket>,
}
