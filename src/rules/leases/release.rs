//! Giving up holds and requests, and making free locks.

use crate::leases::marker;
use crate::leases::stakes::{Stakes, own_stake};
use crate::liveness::expiry::keeper;
use crate::liveness::loss;
use crate::{
    Change, ConnectionId, Decision, Entry, Holder, Lane, Lock, Obstacle, Outcome, Plan, Refusal,
    TokenCheck, WaitFor,
};

/// Undoes one entry of the caller's hold, or else gives up its request.
pub fn unlock(lock: &impl Lock, caller: &Holder, token: TokenCheck) -> Decision<()> {
    let stake = own_stake(lock, caller, token)?;
    if stake.hold_count > 1 {
        let mut new = stake.clone();
        new.hold_count -= 1;
        let changes = vec![Change::amend(stake, new)];
        return Ok(Plan::new((), Outcome::ReentryUndone, changes));
    }
    Ok(Plan::new((), Outcome::Released, vec![end(lock, stake)?]))
}

/// Gives up the caller's hold, however often it was entered, or its request, and drops its notices of loss.
/// Answers whether there was a hold or a request.
pub fn release(lock: &impl Lock, caller: &Holder, token: TokenCheck) -> Decision<bool> {
    let stakes = Stakes::of(lock, caller).once_settled(lock)?;
    let mut changes = loss::forget(lock, caller, token, lock.losses_of(&caller.node))?;
    let hold = stakes.hold.filter(|hold| token.admits(hold.token));
    let request = stakes.request.filter(|_| token == TokenCheck::Unchecked);
    if let Some(stake) = hold.or(request) {
        changes.push(end(lock, stake)?);
        Ok(Plan::new(true, Outcome::Released, changes))
    } else if stakes.has_namesake && changes.is_empty() {
        Err(Refusal::OtherRole.into())
    } else {
        Ok(Plan::new(false, Outcome::Withdrawn, changes))
    }
}

/// [`release`] for one thread of a node that is leaving, except that the records of jobs stay.
/// Answers whether a hold was given up.
pub fn leave(lock: &impl Lock, caller: &Holder) -> Decision<bool> {
    let stakes = Stakes::of(lock, caller).once_settled(lock)?;
    let losses = lock.losses_of(&caller.node);
    let mut changes = loss::forget(lock, caller, TokenCheck::Unchecked, losses)?;
    let hold = stakes.hold.filter(|hold| !is_job_record(hold));
    let had_hold = hold.is_some();
    match hold.or(stakes.request) {
        // The job has not finished, so it must be able to run again, as its next attempt.
        Some(hold) if hold.job.as_ref().is_some_and(|job| job.is_permanent()) => {
            wait_if_guarded(lock, &hold)?;
            let new = hold.given_up(lock.clock().now);
            changes.push(Change::amend(hold, new));
        }
        Some(stake) => {
            let mut change = end(lock, stake)?;
            // The node will not be back, so the marker does not stay filed under it.
            if let Change::Update { new: marker, .. } = &mut change {
                marker.holder = Holder::default();
            }
            changes.push(change);
        }
        None => {}
    }
    let outcome = if had_hold {
        Outcome::Released
    } else {
        Outcome::Withdrawn
    };
    Ok(Plan::new(had_hold, outcome, changes))
}

/// Drops the caller's notices among `rows`, after [`release`] or [`leave`] has answered
/// [`crate::Stop::TooManyRows`]. `rows` are at most [`crate::BATCH_ROWS`] rows of that lane.
pub fn clear(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
    rows: Vec<Entry>,
) -> Decision<()> {
    let changes = loss::forget(lock, caller, token, rows.into_iter())?;
    Ok(Plan::new((), Outcome::Withdrawn, changes))
}

/// Whether the hold is there to keep a job from running again, and so outlasts its node's leaving.
pub(crate) fn is_job_record(hold: &Entry) -> bool {
    let is_permanent = hold.job.as_ref().is_some_and(|job| job.is_permanent());
    hold.is_finished() || (is_permanent && hold.has_fixed_end())
}

/// Frees the holder's hold if this `connection`, which is closing, is its keeper.
pub fn disconnect(lock: &impl Lock, holder: &Holder, connection: ConnectionId) -> Decision<()> {
    let hold = Stakes::of(lock, holder).hold;
    match hold.filter(|hold| keeper(lock.clock(), hold) == Some(connection)) {
        Some(hold) => Ok(Plan::new((), Outcome::Released, vec![end(lock, hold)?])),
        None => Ok(Plan::answer(())),
    }
}

/// Makes a free lock, and answers whether the lock did not exist.
pub fn create(lock: &impl Lock) -> Decision<bool> {
    // A row that cleanup is deleting no longer shows that the lock exists.
    let counts = |row: Entry| !(row.is_free() && row.is_being_deleted());
    if lock.lanes(Lane::STAKES).any(counts) || lock.stored_limit().is_some() {
        return Ok(Plan::answer(false));
    }
    let changes = vec![Change::Insert(marker::new(lock, lock.fresh_token()))];
    Ok(Plan::new(true, Outcome::Created, changes))
}

/// A hold cannot end while a transaction that it guards is committing.
pub(crate) fn wait_if_guarded(lock: &impl Lock, stake: &Entry) -> Result<(), Obstacle> {
    if stake.is_hold() && lock.is_guarded(stake.token) {
        return Err(Obstacle::guarded_commit(WaitFor::Transaction));
    }
    Ok(())
}

/// The change that ends a settled stake, and leaves the lock in existence.
pub(crate) fn end(lock: &impl Lock, stake: Entry) -> Result<Change, Obstacle> {
    wait_if_guarded(lock, &stake)?;
    Ok(marker::remove_stake(lock, stake))
}
