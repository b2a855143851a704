//! Markers: the rows that keep a lock in existence while nobody holds it.

use crate::{Annotations, Change, Entry, Kind, Lane, Lock};

pub(crate) fn new(lock: &impl Lock, place: i64) -> Entry {
    let now = lock.clock().now;
    Entry {
        kind: Kind::Marker,
        place,
        stamp: now,
        since: now.wall,
        ..Entry::default()
    }
}

/// Removes a settled stake. Its row becomes a marker if it might be the lock's last.
pub(crate) fn remove_stake(lock: &impl Lock, stake: Entry) -> Change {
    let stays = |row: Entry| row.is_settled() && row.id != stake.id;
    if stake.lane != Lane::Exclusive && lock.lanes(Lane::HOLDS).any(stays) {
        return Change::Delete(stake);
    }
    replace_stake(lock, stake)
}

/// Turns a settled stake into a marker.
pub(crate) fn replace_stake(lock: &impl Lock, old: Entry) -> Change {
    let mut new = new(lock, old.place);
    new.token = old.token;
    // A row's place is the token of the first hold that it had. A lock that is used again and again
    // stays filed under its last holder, who is likely to be back. A name that was used only once
    // probably never is again, and its marker would slow each search for the node's stakes.
    let is_reused = old.lane == Lane::Exclusive && old.place != old.token;
    if is_reused {
        new.holder = old.holder.clone();
    }
    Change::Update {
        old,
        new,
        annotations: Annotations::Clear,
    }
}

/// Adds a marker to a batch of deletions, unless the lock has one. The transaction may commit
/// after its last batch and grant nothing, and the lock must not vanish then.
pub(crate) fn keep_lock_in_existence(lock: &impl Lock, changes: &mut Vec<Change>) {
    let mut removed = changes.iter().filter_map(Change::removed);
    let stays = |row: Entry| row.is_settled() && !removed.clone().any(|old| old.id == row.id);
    if !lock.lane(Lane::Exclusive).any(stays) && removed.next().is_some() {
        changes.push(Change::Insert(new(lock, lock.fresh_token())));
    }
}
