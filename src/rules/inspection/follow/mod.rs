//! Following the live holds under a prefix.
//!
//! A *version* is the sum of a hash of each live hold. It depends on nothing but those holds, so
//! any connection can check it, on a standby and after a restart too. Being a sum, it can be
//! brought up to date by reading only the locks that have changed.

mod changed;
mod summary;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter::Sum;
use std::ops::Add;

pub use changed::{Changed, ChangedNames};
pub use summary::Summary;

use crate::inspection::listing::{self, State};
use crate::liveness::expiry;
use crate::time::{Clock, MILLISECOND, Micros, NEVER};
use crate::{Change, Entry, Kind, Lock, Plan, liveness};

/// How often a hold is read that is past its lease, and live only because an open transaction is
/// renewing it. A rollback tells no follower.
const UNDECIDED_RECHECK: Micros = 50 * MILLISECOND;

/// What a follower knows of some locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The sum of the hashes of their live holds.
    digest: u64,
    /// When the first of those holds may expire, on the steady clock.
    good_until: Micros,
}

impl Reading {
    /// The reading of locks that have no live hold.
    pub const NOTHING: Self = Self {
        digest: 0,
        good_until: NEVER,
    };

    /// The reading of a lock that is read under its mutex. `metadata` gives a hold's metadata.
    pub fn of_lock<M: Hash>(lock: &impl Lock, name: &str, metadata: impl Fn(&Entry) -> M) -> Self {
        let now = lock.clock().now.steady;
        let live = listing::holds(lock).filter(|hold| hold.state == State::Held);
        live.map(|hold| {
            let is_undecided = hold.until <= now;
            Self {
                digest: hash(name, &hold.entry, metadata(&hold.entry)),
                good_until: if is_undecided {
                    now + UNDECIDED_RECHECK
                } else {
                    hold.until
                },
            }
        })
        .sum()
    }

    /// [`Self::of_lock`] from the current version of one row, if that is enough: a live exclusive
    /// hold is its lock's only one.
    pub fn of_row<M: Hash>(
        clock: &Clock,
        name: &str,
        row: &Entry,
        metadata: impl Fn(&Entry) -> M,
    ) -> Option<Self> {
        (row.is_settled_exclusive_hold() && liveness::is_live_by_row(clock, row)).then(|| Self {
            digest: hash(name, row, metadata(row)),
            good_until: expiry::own_expiry(clock, row),
        })
    }

    pub fn version(self) -> String {
        format!("{:016x}", self.digest)
    }

    pub fn good_until(self) -> Micros {
        self.good_until
    }
}

fn hash(name: &str, hold: &Entry, metadata: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (name, hold.token, hold.mode(), metadata).hash(&mut hasher);
    hasher.finish()
}

impl Add for Reading {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            digest: self.digest.wrapping_add(other.digest),
            good_until: self.good_until.min(other.good_until),
        }
    }
}

impl Sum for Reading {
    fn sum<I: Iterator<Item = Self>>(readings: I) -> Self {
        readings.fold(Self::NOTHING, Add::add)
    }
}

/// Whether the lock's followers must read it again once this plan has committed. A plain renewal
/// concerns them only if it brings an expired hold back.
pub fn concerns_followers<T>(clock: &Clock, plan: &Plan<T>) -> bool {
    if let Some((old, _)) = plan.restamp() {
        return old.is_hold() && expiry::own_expiry(clock, old) <= clock.now.steady;
    }
    // A waiver ends a hold with no change to the hold's own row.
    let counts = |row: &Entry| matches!(row.kind, Kind::Hold | Kind::Waiver);
    plan.changes.iter().any(|change| match change {
        Change::Discard(_) => false,
        _ => (change.removed().into_iter().chain(change.written())).any(counts),
    })
}
