//! Giving up holds and requests, and making free locks.

use crate::claims::{Claims, own_claim};
use crate::durability::Flush;
use crate::expiry::keeper;
use crate::{
    Change, Counter, Decision, Entry, Holder, Lane, Lock, Notes, Obstacle, Plan, Refusal, Seat,
    TokenCheck, loss,
};

/// Gives up one level of the caller's hold, or else its request.
pub fn unlock(lock: &impl Lock, caller: &Holder, token: TokenCheck) -> Decision<()> {
    let claim = own_claim(lock, caller, token)?;
    if claim.levels > 1 {
        let mut new = claim.clone();
        new.levels -= 1;
        let changes = vec![Change::amend(claim, new)];
        return Ok(Plan::new((), changes, Flush::AsConfigured));
    }
    Ok(released((), vec![vacate(lock, claim)?]))
}

/// Gives up all that the caller has of the lock, and answers whether that was anything.
pub fn release(lock: &impl Lock, caller: &Holder, token: TokenCheck) -> Decision<bool> {
    let claims = Claims::of(lock, caller).in_turn(lock)?;
    let mut changes = loss::forget(lock, caller, token);
    let hold = claims.hold.filter(|hold| token.admits(hold.token));
    let request = claims.request.filter(|_| token == TokenCheck::Unchecked);
    if let Some(claim) = hold.or(request) {
        changes.push(vacate(lock, claim)?);
        Ok(released(true, changes))
    } else if claims.has_namesake && changes.is_empty() {
        Err(Refusal::OtherRole.into())
    } else {
        Ok(Plan::new(false, changes, Flush::AsConfigured))
    }
}

/// [`release`] for one thread of a node that is leaving: job records stay. Answers whether a hold
/// was given up.
pub fn leave(lock: &impl Lock, caller: &Holder) -> Decision<bool> {
    let claims = Claims::of(lock, caller).in_turn(lock)?;
    let mut changes = loss::forget(lock, caller, TokenCheck::Unchecked);
    let hold = claims.hold.filter(|hold| !is_record(hold));
    let is_freed = hold.is_some();
    match hold.or(claims.request) {
        // It has not finished, so it must be able to run again, as its next attempt.
        Some(hold) if hold.job.as_ref().is_some_and(|job| job.is_permanent) => {
            refuse_if_guarded(lock, &hold)?;
            let mut new = hold.clone();
            (new.lease, new.stamp) = (0, lock.clock().now);
            changes.push(Change::amend(hold, new));
        }
        Some(claim) => changes.push(vacate(lock, claim)?),
        None => {}
    }
    for change in &mut changes {
        if let Change::Update { new, .. } = change
            && new.is_free
        {
            new.holder = Holder::default();
        }
    }
    let plan = Plan::new(is_freed, changes, Flush::AsConfigured);
    Ok(if is_freed {
        plan.counted(Counter::Releases)
    } else {
        plan
    })
}

/// Whether the hold outlasts its node's leaving.
pub fn is_record(hold: &Entry) -> bool {
    let is_permanent = hold.job.as_ref().is_some_and(|job| job.is_permanent);
    hold.is_finished() || (is_permanent && hold.has_fixed_end())
}

/// Frees the holder's hold if this `connection`, which is closing, keeps it.
pub fn disconnect(lock: &impl Lock, holder: &Holder, connection: i64) -> Decision<()> {
    let hold = Claims::of(lock, holder).hold;
    match hold.filter(|hold| keeper(lock.clock(), hold) == Some(connection)) {
        Some(hold) => Ok(released((), vec![vacate(lock, hold)?])),
        None => Ok(Plan::answer(())),
    }
}

/// Makes a free lock, and answers whether there was none.
pub fn create(lock: &impl Lock) -> Decision<bool> {
    // A row that cleanup is deleting no longer shows that the lock exists.
    let counts = |row: Entry| !(row.is_free && row.is_superseded());
    if lock.lanes(Lane::CLAIMS).any(counts) {
        return Ok(Plan::answer(false));
    }
    let changes = vec![Change::Insert(marker(lock, lock.fresh_token()))];
    Ok(Plan::new(true, changes, Flush::AsConfigured))
}

pub(crate) fn released<T>(answer: T, changes: Vec<Change>) -> Plan<T> {
    Plan::new(answer, changes, Flush::AsConfigured).counted(Counter::Releases)
}

pub(crate) fn refuse_if_guarded(lock: &impl Lock, claim: &Entry) -> Result<(), Obstacle> {
    if claim.is_hold() && lock.is_guarded(claim.token) {
        return Err(Obstacle::guarded(Seat::Turn));
    }
    Ok(())
}

/// Removes a settled claim. Its row becomes the lock's marker if it could be the last.
pub(crate) fn vacate(lock: &impl Lock, claim: Entry) -> Result<Change, Obstacle> {
    refuse_if_guarded(lock, &claim)?;
    if claim.lane != Lane::Sole && has_other_row(lock, &claim) {
        return Ok(Change::Delete(claim));
    }
    Ok(into_marker(lock, claim))
}

fn has_other_row(lock: &impl Lock, claim: &Entry) -> bool {
    (lock.lanes(Lane::HOLDS)).any(|row| row.is_settled() && row.id != claim.id)
}

pub(crate) fn into_marker(lock: &impl Lock, old: Entry) -> Change {
    let mut new = marker(lock, old.place);
    new.token = old.token;
    // The same holder taking the lock again then changes no index. A name that has been used only
    // once probably never is again, and would be a burden on each search for the node's rows.
    if old.lane == Lane::Sole && old.place != old.token {
        new.holder = old.holder.clone();
    }
    let notes = Notes::Cleared;
    Change::Update { old, new, notes }
}

fn marker(lock: &impl Lock, place: i64) -> Entry {
    let now = lock.clock().now;
    Entry {
        is_free: true,
        place,
        stamp: now,
        since: now.wall,
        ..Entry::default()
    }
}
