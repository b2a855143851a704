//! A second look at every plan before it is written.
//!
//! Exclusion rests on a few invariants, which this module checks from the rows alone. It shares no
//! code with the rules that made the plan, and knows nothing of leases or the clock. A violation is
//! a bug in those rules, and rolls the transaction back.

mod capacity;
mod history;
mod paths;

use std::collections::HashSet;
use std::fmt::{self, Display};

pub use history::{HistoryViolation, check_record};
pub use paths::check_path;

use crate::paths::intent::Tree;
use crate::{Change, Entry, Lane, RowId, Token, Xid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// The plan writes to a row that this other transaction is changing.
    WritesUnsettledRow { xid: Xid },
    /// The plan grants a hold, and leaves a conflicting one standing, expired or not.
    GrantsBesideConflict { granted: Token, conflicting: Token },
    /// The plan ends a hold while a transaction that the hold guards is committing.
    EndsGuardedHold { token: Token },
    /// The plan grants a shared hold that takes the weights past the stored limit.
    PassesLimit { granted: Token, limit: i32 },
    /// The plan leaves one holder with a lock, and another with the path of this number below it.
    SplitsTree { path: i64 },
    /// The plan leaves the stake on the path of this number without one of its intents.
    LeavesPathUnmarked { path: i64 },
}

impl Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::WritesUnsettledRow { xid } => {
                write!(out, "a write to a row that transaction {xid} is changing")
            }
            Self::GrantsBesideConflict {
                granted,
                conflicting,
            } => write!(
                out,
                "a grant of token {granted} beside the conflicting hold with token {conflicting}"
            ),
            Self::PassesLimit { granted, limit } => {
                write!(out, "a grant of token {granted} past the limit of {limit}")
            }
            Self::SplitsTree { path } => {
                write!(out, "a second holder above or below path number {path}")
            }
            Self::LeavesPathUnmarked { path } => {
                write!(out, "a hold of path number {path} that lacks an intent")
            }
            Self::EndsGuardedHold { token } => {
                write!(
                    out,
                    "the end of the hold with token {token} during its guarded commit"
                )
            }
        }
    }
}

/// Checks changes that have not been written yet. A renewal reads nothing from the lock, and a
/// shared grant does not read the other shared holds.
pub fn check(lock: &impl Tree, changes: &[Change]) -> Result<(), Violation> {
    for change in changes {
        let old = change.removed();
        let new = change.written();
        if let Some(write) = old.and_then(|old| old.uncommitted) {
            return Err(Violation::WritesUnsettledRow { xid: write.xid });
        }
        paths::check_intent(lock, changes, change)?;
        if old
            .zip(new)
            .is_some_and(|(old, new)| is_same_hold(old, new))
        {
            continue;
        }
        if let Some(hold) = old.filter(|old| old.is_hold() && lock.is_guarded(old.token)) {
            return Err(Violation::EndsGuardedHold { token: hold.token });
        }
        if let Some(hold) = new.filter(|new| new.is_hold() && !new.is_given_up()) {
            check_grant(lock, changes, hold)?;
            paths::check_grant(lock, hold)?;
            capacity::check_grant(lock, changes, old, hold)?;
        }
    }
    Ok(())
}

fn is_same_hold(old: &Entry, new: &Entry) -> bool {
    old.is_hold()
        && new.is_hold()
        && (old.token, old.lane, &old.holder) == (new.token, new.lane, &new.holder)
        && (old.weight, &old.path) == (new.weight, &new.path)
        && old.is_given_up() == new.is_given_up()
}

fn check_grant(lock: &impl Tree, changes: &[Change], granted: &Entry) -> Result<(), Violation> {
    let removed = changes.iter().filter_map(Change::removed);
    let removed: HashSet<RowId> = removed.map(|old| old.id).collect();
    let conflicts = |other: &Entry| {
        other.is_hold()
            && (granted.lane == Lane::Exclusive
                || other.lane == Lane::Exclusive
                || other.holder.is_named_like(&granted.holder))
    };
    let stays = |other: &Entry| conflicts(other) && !removed.contains(&other.id);

    let stored = if granted.lane == Lane::Exclusive {
        lock.lanes(Lane::HOLDS).find(stays)
    } else {
        let namesakes = lock.stakes_of(&granted.holder);
        lock.lane(Lane::Exclusive).chain(namesakes).find(stays)
    };
    let mut written = changes.iter().filter_map(Change::written);
    let written = written.find(|other| !std::ptr::eq(*other, granted) && conflicts(other));
    match stored.as_ref().or(written) {
        Some(other) => Err(Violation::GrantsBesideConflict {
            granted: granted.token,
            conflicting: other.token,
        }),
        None => Ok(()),
    }
}
