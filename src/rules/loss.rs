//! Telling a node of the holds that were taken from it.
//!
//! A taker writes a *notice*, which heartbeats report until the node releases the name. If the
//! taker has yet to commit, the release cannot delete the notice and does not wait for it. It
//! writes a *waiver*: the notice is no longer reported, and should the taker roll back, the node's
//! heartbeats do not keep the hold that it has let go of.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use crate::time::Stamp;
use crate::{Change, Entry, Holder, Lane, Lock, Role, TokenCheck};

/// A hold's token, or the ticket of a request that an administrator ends.
fn number(claim: &Entry) -> i64 {
    if claim.is_request() {
        claim.place
    } else {
        claim.token
    }
}

pub(crate) fn notice(claim: &Entry, now: Stamp) -> Entry {
    Entry {
        lane: Lane::Loss,
        place: number(claim),
        holder: claim.holder.clone(),
        token: number(claim),
        stamp: now,
        since: now.wall,
        ..Entry::default()
    }
}

/// It has the hold's own stamp, so that it lapses if the hold is renewed after all.
fn waiver(lock: &impl Lock, hold: &Entry) -> Entry {
    Entry {
        place: -lock.fresh_token(),
        ..notice(hold, hold.stamp)
    }
}

fn is_waiver(row: &Entry) -> bool {
    row.place < 0
}

/// Whether the claim has been, or is being, taken away.
pub(crate) fn is_noticed(lock: &impl Lock, claim: &Entry) -> bool {
    let losses = lock.losses_of(&claim.holder.node);
    losses.iter().any(|row| row.place == number(claim))
}

pub(crate) fn is_waived(lock: &impl Lock, hold: &Entry) -> bool {
    let losses = lock.losses_of(&hold.holder.node);
    let mut waivers = losses
        .iter()
        .filter(|row| is_waiver(row) && !row.is_pending());
    waivers.any(|waiver| waiver.token == hold.token && waiver.stamp == hold.stamp)
}

/// The names that a heartbeat reports, from all of its node's rows in [`Lane::Loss`].
pub fn reported(rows: impl Iterator<Item = (Rc<str>, Entry)>, role: Role) -> BTreeSet<Rc<str>> {
    let own = rows.filter(|(_, row)| row.holder.role == role);
    let (waivers, notices): (Vec<_>, Vec<_>) = own.partition(|(_, row)| is_waiver(row));
    let waivers = waivers.into_iter().filter(|(_, row)| !row.is_pending());
    let waived: HashSet<_> = waivers.map(|(name, row)| (name, row.token)).collect();
    let notices = notices.into_iter().map(|(name, row)| (name, row.token));
    let unwaived = notices.filter(|lost| !waived.contains(lost));
    unwaived.map(|(name, _)| name).collect()
}

/// Clears the caller's notices: those of every thread if it names none, as a heartbeat names none.
pub(crate) fn forget(lock: &impl Lock, caller: &Holder, token: TokenCheck) -> Vec<Change> {
    let mut changes = Vec::new();
    for row in lock.losses_of(&caller.node) {
        let is_addressed = row.holder.role == caller.role
            && (caller.thread.is_empty() || caller.thread == row.holder.thread);
        if !is_addressed || !token.admits(row.token) {
            continue;
        }
        let mut versions = lock.claims_of(&row.holder).into_iter();
        match versions.find(|hold| hold.token == row.token && !hold.is_pending()) {
            None if row.is_settled() => changes.push(Change::Delete(row)),
            Some(hold) if !is_waiver(&row) && !is_waived(lock, &hold) => {
                changes.push(Change::Insert(waiver(lock, &hold)));
            }
            _ => {}
        }
    }
    changes
}
