//! A limit on a lock's permits that the server stores, in place of each caller's `permits`.
//!
//! A new limit is in force once it commits. Until then other transactions go by the old one, and
//! do not wait for the change: no limit ever ends a hold, so a grant that comes just before the
//! commit is as right as one that came long before.

use crate::limits::{BadArgument, Checked};
use crate::queue::Contender;
use crate::time::{Micros, NEVER};
use crate::{
    Applicant, BlockingTransaction, Change, Decision, Entry, Kind, Lane, Lock, Mode, Obstacle,
    Outcome, Plan, Stop, WaitFor, encoding,
};

/// The `permits` argument of `beehive_set_permits`.
pub fn check(permits: Option<i32>) -> Checked<Option<i32>> {
    match permits {
        Some(..0) => Err(BadArgument::new("permits must not be negative")
            .hint("Pass 0 to pause the lock, or NULL to remove its limit.")),
        _ => Ok(permits),
    }
}

/// Stores the limit, or removes it. `allowance` is how long this transaction may stall while
/// another that sets the limit waits for it.
pub fn set(lock: &impl Lock, permits: Option<i32>, allowance: Micros) -> Decision<()> {
    let mut changes = Vec::new();
    for row in lock.lane(Lane::Limit) {
        if let Some(blocking) = BlockingTransaction::writing(row.uncommitted, row.lease) {
            return Err(Obstacle::behind(blocking, WaitFor::Transaction).into());
        }
        changes.push(Change::Delete(row));
    }
    let now = lock.clock().now;
    changes.extend(permits.map(|permits| {
        Change::Insert(Entry {
            kind: Kind::Limit,
            lane: Lane::Limit,
            // The newest sorts first, so a transaction's own insertion is found before its deletion.
            place: encoding::place(Lane::Limit, lock.fresh_token()),
            permits: Some(permits),
            lease: allowance,
            stamp: now,
            since: now.wall,
            ..Entry::default()
        })
    }));
    Ok(Plan::new((), Outcome::LimitSet, changes))
}

/// The applicant with the stored limit in place of its own permits, or none if its weight is above
/// that limit.
pub(crate) fn governed<'a>(lock: &impl Lock, applicant: Applicant<'a>) -> Option<Applicant<'a>> {
    let is_shared = applicant.mode.hold_lane() == Lane::Shared;
    let Some(limit) = is_shared.then(|| lock.stored_limit()).flatten() else {
        return Some(applicant);
    };
    let weight = applicant.mode.weight();
    let mode = Mode::shared(Some(limit), weight);
    (weight <= limit).then_some(Applicant { mode, ..applicant })
}

/// Has `admit` decide for the [`governed`] applicant. A blocked applicant waits in the mode that it
/// asked for, since the limit may change or go meanwhile.
pub(crate) fn under_limit<T>(
    lock: &impl Lock,
    applicant: Applicant,
    admit: impl FnOnce(Applicant) -> Result<T, Stop>,
) -> Result<T, Stop> {
    let wait_for = applicant.wait_for_grant();
    let Some(governed) = governed(lock, applicant) else {
        return Err(Stop::Blocked(Obstacle {
            lets_others_pass: true,
            ..Obstacle::until(NEVER, wait_for)
        }));
    };
    let mut decision = admit(governed);
    if let Err(Stop::Blocked(obstacle)) = &mut decision {
        obstacle.wait_for = wait_for;
    }
    decision
}

/// A member of the queue as a rival. Under a stored limit its own permits mean nothing, and it is
/// nobody's rival while its weight is above the limit.
pub(crate) fn in_queue(lock: &impl Lock, mut member: Contender) -> Option<Contender> {
    if member.stake.mode().hold_lane() == Lane::Shared
        && let Some(limit) = lock.stored_limit()
    {
        member.stake.permits = None;
        return (member.stake.weight() <= limit || !member.counts_as_live()).then_some(member);
    }
    Some(member)
}
