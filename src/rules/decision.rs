//! What a rule returns.

use crate::durability::Flush;
use crate::time::Micros;
use crate::{Counter, Entry, Lane, Obstacle, Token};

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
