//! Weights never pass the limit that held at their grant.

use std::collections::HashSet;

use super::Violation;
use crate::{Change, Entry, Lane, Lock};

/// The check adds up this many of the newest holds, so that its cost does not grow with the lock.
const NEWEST_HOLDS: usize = 32;

/// `overwritten` is the row that `granted` replaces.
pub(super) fn check_grant(
    lock: &impl Lock,
    changes: &[Change],
    overwritten: Option<&Entry>,
    granted: &Entry,
) -> Result<(), Violation> {
    // A holder that converts or replaces its hold takes no more than it had.
    let had_as_much = overwritten.is_some_and(|old| {
        let is_as_strong = old.lane == Lane::Exclusive || old.weight() >= granted.weight();
        old.is_hold() && old.holder == granted.holder && is_as_strong
    });
    if granted.lane != Lane::Shared || had_as_much {
        return Ok(());
    }
    let Some(limit) = lock.stored_limit() else {
        return Ok(());
    };
    let removed = changes.iter().filter_map(Change::removed);
    let removed: HashSet<_> = removed.map(|old| old.id).collect();
    // A hold that is being changed has several tuples, which must not all be counted.
    let staying = (lock.lane(Lane::Shared).take(NEWEST_HOLDS))
        .filter(|row| row.is_hold() && row.is_settled() && !removed.contains(&row.id));
    let used: i64 = staying.map(|hold| i64::from(hold.weight())).sum();
    if used + i64::from(granted.weight()) > i64::from(limit) {
        let granted = granted.token;
        return Err(Violation::PassesLimit { granted, limit });
    }
    Ok(())
}
