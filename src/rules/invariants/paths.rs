//! Related paths never have two holders. That follows from two things: a path's hold has an intent
//! at each ancestor, and no lock has one holder's exclusive hold beside another's intent.

use super::Violation;
use crate::paths::Grant;
use crate::paths::intent::{self, Tree};
use crate::{Change, Entry, Kind, Lane};

fn is_held_intent(row: &Entry) -> bool {
    row.kind == Kind::Intent && row.lane == Lane::Intent
}

fn number(row: &Entry) -> i64 {
    row.path.as_ref().map_or(0, |path| path.number)
}

/// An exclusive hold is not granted above another holder's path.
pub(super) fn check_grant(lock: &impl Tree, granted: &Entry) -> Result<(), Violation> {
    if granted.lane != Lane::Exclusive {
        return Ok(());
    }
    let conflicts = |row: &Entry| is_held_intent(row) && row.holder != granted.holder;
    match lock.lane(Lane::Intent).find(conflicts) {
        Some(other) => Err(Violation::SplitsTree {
            path: number(&other),
        }),
        None => Ok(()),
    }
}

/// An intent is not written beside another holder's exclusive hold, nor removed before its stake.
#[inline]
pub(super) fn check_intent(
    lock: &impl Tree,
    changes: &[Change],
    change: &Change,
) -> Result<(), Violation> {
    if let Some(old) = change.removed().filter(|old| is_held_intent(old))
        && intent::look_below(lock, old).is_some()
    {
        return Err(Violation::LeavesPathUnmarked { path: number(old) });
    }
    let Some(new) = change.written().filter(|new| is_held_intent(new)) else {
        return Ok(());
    };
    let is_removed =
        |row: &Entry| (changes.iter().filter_map(Change::removed)).any(|old| old.id == row.id);
    let conflicts = |row: Entry| row.is_hold() && row.holder != new.holder && !is_removed(&row);
    if lock.lane(Lane::Exclusive).any(conflicts) {
        return Err(Violation::SplitsTree { path: number(new) });
    }
    Ok(())
}

/// A new hold of the path `name` comes with an intent for each `/` in the name.
pub fn check_path(name: &str, grant: &Grant) -> Result<(), Violation> {
    let is_new = |change: &&Change| change.removed().map(number) != change.written().map(number);
    let changes = grant.own.changes.iter().filter(is_new);
    let Some(hold) = changes.filter_map(Change::written).find(|it| it.is_hold()) else {
        return Ok(());
    };
    let points_to_hold =
        |row: &Entry| is_held_intent(row) && row.path == hold.path && row.holder == hold.holder;
    let marked = (grant.ancestors.iter()).filter(|plan| {
        let mut written = plan.changes.iter().filter_map(Change::written);
        written.any(points_to_hold)
    });
    if marked.count() != name.matches('/').count() {
        return Err(Violation::LeavesPathUnmarked { path: number(hold) });
    }
    Ok(())
}
