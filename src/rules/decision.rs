//! What a rule returns.

use crate::durability::Flush;
use crate::entry::{Entry, Lane, Mode, Token, Xid};
use crate::lock::Lock;
use crate::time::{Micros, NEVER};

pub type Decision<T> = Result<Plan<T>, Stop>;

/// An answer, true once its changes are written.
#[derive(Debug)]
pub struct Plan<T> {
    pub answer: T,
    pub changes: Vec<Change>,
    pub flush: Flush,
    pub counter: Option<Counter>,
}

impl<T> Plan<T> {
    /// An answer that changes nothing.
    pub fn answer(answer: T) -> Self {
        Self::new(answer, Vec::new(), Flush::Optional)
    }

    pub fn new(answer: T, changes: Vec<Change>, flush: Flush) -> Self {
        Self {
            answer,
            changes,
            flush,
            counter: None,
        }
    }

    pub fn counted(mut self, counter: Counter) -> Self {
        self.counter = Some(counter);
        self
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Plan<U> {
        Plan {
            answer: change(self.answer),
            changes: self.changes,
            flush: self.flush,
            counter: self.counter,
        }
    }
}

#[derive(Debug)]
pub enum Change {
    Insert(Entry),
    Update {
        old: Entry,
        new: Entry,
        notes: Notes,
    },
    Delete(Entry),
    /// Deletes a row that has no more claim, after marking it free for everyone at once. Nobody
    /// then waits for the deletion, and no rollback brings the claim back.
    Discard(Entry),
    /// Records that this hold was taken from its holder.
    Log(Event, Entry),
}

impl Change {
    /// An update that keeps the row's description and metadata, unless the call gives others.
    pub(crate) fn amend(old: Entry, new: Entry) -> Self {
        let notes = Notes::Kept;
        Self::Update { old, new, notes }
    }

    /// The row as this leaves it.
    pub fn written(&self) -> Option<&Entry> {
        match self {
            Self::Insert(new) | Self::Update { new, .. } => Some(new),
            _ => None,
        }
    }

    /// The token of the hold that this ends.
    pub fn ends(&self) -> Option<Token> {
        let old = match self {
            Self::Update { old, new, .. } if new.is_free || new.token != old.token => old,
            Self::Delete(old) => old,
            _ => return None,
        };
        old.is_hold().then_some(old.token)
    }

    /// Whether this may let the queue move on within `period` of its commit.
    pub fn may_admit_within(&self, period: Micros) -> bool {
        let blocks = |new: &Entry| !new.is_free && !new.is_finished() && new.lease > period;
        match self {
            Self::Insert(new) => new.lane < Lane::Loss && !blocks(new),
            Self::Update { old, new, .. } => {
                !(blocks(new) && (new.lane == Lane::Sole || new.lane == old.lane))
            }
            Self::Delete(_) | Self::Discard(_) => true,
            Self::Log(..) => false,
        }
    }
}

/// What an update does to the description and the metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notes {
    /// The row's stay, except where the call gives others.
    Kept,
    /// Only the call's.
    Fresh,
    Cleared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Takeover,
    ForceUnlock,
    Eviction,
}

impl Event {
    pub fn word(self) -> &'static str {
        match self {
            Self::Takeover => "takeover",
            Self::ForceUnlock => "force_unlock",
            Self::Eviction => "eviction",
        }
    }
}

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

/// Why there is no answer.
#[derive(Debug)]
pub enum Stop {
    Blocked(Obstacle),
    Refused(Refusal),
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

/// What waiting will not cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotHeld,
    OtherRole,
    OtherMode,
    /// Nothing is renewed or guarded for this much longer.
    Quiet(Micros),
    TooManyLevels,
}

/// What is in the way for now.
#[derive(Debug)]
pub struct Obstacle {
    pub seat: Seat,
    /// When it may go by itself, on the steady clock.
    pub until: Micros,
    /// The open transactions that are part of it.
    pub writers: Vec<Writer>,
}

impl Obstacle {
    pub(crate) fn until(until: Micros, seat: Seat) -> Self {
        Self {
            seat,
            until,
            writers: Vec::new(),
        }
    }

    /// A guarded transaction is committing.
    pub(crate) fn guarded(seat: Seat) -> Self {
        Self::until(NEVER, seat)
    }

    /// The transaction that is changing these versions of one claim.
    pub(crate) fn writer(lock: &impl Lock, versions: &[Entry], seat: Seat) -> Self {
        Self {
            writers: Vec::from_iter(Writer::changing(lock, versions)),
            ..Self::until(NEVER, seat)
        }
    }
}

/// Where a blocked call waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    /// In the queue: with this ticket, or else at the back.
    Queue { mode: Mode, ticket: Option<i64> },
    /// For another connection to finish with the caller's own hold. Even a try waits for this.
    Turn,
    /// For any change.
    Watch,
}

/// An open transaction in the way. It may keep its client waiting for `lease`.
#[derive(Clone, Debug)]
pub struct Writer {
    pub xid: Xid,
    pub lease: Micros,
    pub node: std::rc::Rc<str>,
}

impl Writer {
    /// It has the longest lease among the claim's versions. If it is putting another holder's hold
    /// in the claim's place, it has that one's.
    pub(crate) fn changing(lock: &impl Lock, versions: &[Entry]) -> Option<Self> {
        let longest = |versions: &[Entry]| {
            let in_flight = versions
                .iter()
                .filter_map(|row| Some(Self::of(row.flight?.xid, row)));
            in_flight.max_by_key(|writer| writer.lease)
        };
        let (writer, holder) = (longest(versions)?, &versions.first()?.holder);
        let newest_shared = lock.lane(Lane::Shared).take_while(Entry::is_pending);
        let successor = lock.lane(Lane::Sole).chain(newest_shared).find(|hold| {
            let is_its = hold
                .flight
                .is_some_and(|flight| flight.is_new && flight.xid == writer.xid);
            hold.is_hold() && is_its && hold.holder != *holder
        });
        let successor = successor.filter(|_| {
            !versions
                .iter()
                .any(|row| row.is_pending() && !row.is_superseded())
        });
        successor
            .and_then(|hold| longest(&lock.claims_of(&hold.holder)))
            .or(Some(writer))
    }

    pub(crate) fn of(xid: Xid, claim: &Entry) -> Self {
        Self {
            xid,
            lease: claim.lease,
            node: claim.holder.node.clone(),
        }
    }
}
