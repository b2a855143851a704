//! An administrator ending other holders' claims.

use crate::durability::Flush;
use crate::expiry::has_lost_keeper;
use crate::release::{into_marker, is_record, refuse_if_guarded, vacate};
use crate::{
    Change, Decision, Entry, Event, Holder, Lane, Lock, Obstacle, Plan, Seat, TokenCheck, loss,
};

/// Ends the holds that match, and answers how many.
pub fn force_unlock(lock: &impl Lock, node: Option<&str>, token: TokenCheck) -> Decision<i64> {
    let matching = lock.lanes(Lane::HOLDS).filter(|hold| {
        hold.is_hold()
            && node.is_none_or(|node| *hold.holder.node == *node)
            && token.admits(hold.token)
    });
    end(lock, matching.collect())
}

/// Ends what another role's `holder` has of the lock, except a job record. Answers how many holds.
pub fn force_out(lock: &impl Lock, holder: &Holder) -> Decision<i64> {
    let mut claims = lock.claims_of(holder);
    claims.retain(|claim| claim.holder == *holder && !is_record(claim));
    end(lock, claims)
}

fn end(lock: &impl Lock, mut claims: Vec<Entry>) -> Decision<i64> {
    if claims.iter().any(|claim| !claim.is_settled()) {
        return Err(Obstacle::writer(lock, &claims, Seat::Turn).into());
    }
    claims.retain(|claim| !has_lost_keeper(lock, claim));
    let mut changes = Vec::new();
    let mut ended = 0;
    for claim in &claims {
        changes.push(Change::Insert(loss::notice(claim, lock.clock().now)));
        if claim.is_hold() {
            changes.push(Change::Log(Event::ForceUnlock, claim.clone()));
            ended += 1;
        }
    }
    changes.extend(vacate_all(lock, claims)?);
    Ok(Plan::new(ended, changes, Flush::Required))
}

/// The last of several becomes the lock's marker, since the others may be all its other rows.
fn vacate_all(lock: &impl Lock, mut claims: Vec<Entry>) -> Result<Vec<Change>, Obstacle> {
    (claims.iter()).try_for_each(|claim| refuse_if_guarded(lock, claim))?;
    let last = match claims.pop() {
        Some(only) if claims.is_empty() => Some(vacate(lock, only)?),
        last => last.map(|last| into_marker(lock, last)),
    };
    Ok(claims.into_iter().map(Change::Delete).chain(last).collect())
}
