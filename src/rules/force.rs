//! An administrator ending other holders' claims.

use crate::durability::Flush;
use crate::expiry::has_lost_keeper;
use crate::release::{is_record, vacate};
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
    changes.extend(vacate(lock, claims)?);
    Ok(Plan::new(ended, changes, Flush::Required))
}
