//! A limit on a lock's permits that the server stores, in place of each caller's `permits`.
//!
//! A new limit is in force once it commits. Until then other transactions go by the old one, and
//! do not wait for the change: no limit ever ends a hold, so a grant that comes just before the
//! commit is as right as one that came long before.

use crate::admission::Applicant;
use crate::limits::{BadArgument, Checked};
use crate::listing::{self, State};
use crate::queue::Claimant;
use crate::time::{Micros, NEVER};
use crate::{
    BlockingTransaction, Change, Decision, Entry, Kind, Lane, Lock, Mode, Obstacle, Outcome, Plan,
    Stop, WaitFor,
};

/// The `permits` argument of `beehive_set_permits`.
pub fn check(permits: Option<i32>) -> Checked<Option<i32>> {
    match permits {
        Some(..0) => Err(BadArgument::new("permits must not be negative")
            .hint("Pass 0 to pause the lock, or NULL to remove its limit.")),
        _ => Ok(permits),
    }
}

/// The limit that is in force, given the rows of [`Lane::Limit`].
pub fn in_force(rows: impl Iterator<Item = Entry>) -> Option<i32> {
    let rows = rows.filter(|row| row.kind == Kind::Limit && !row.is_being_inserted());
    // A restore into a database that has a limit already can leave two.
    rows.filter_map(|row| row.permits).min()
}

/// Stores the limit, or removes it. `allowance` is how long this transaction may stall while
/// another that sets the limit waits for it.
pub fn set(lock: &impl Lock, permits: Option<i32>, allowance: Micros) -> Decision<()> {
    let mut changes = Vec::new();
    for row in lock.lane(Lane::Limit) {
        if let Some(write) = row.uncommitted {
            let blocking = BlockingTransaction::writing(write, row.lease);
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
            place: -lock.fresh_token(),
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
pub(crate) fn in_queue(lock: &impl Lock, mut member: Claimant) -> Option<Claimant> {
    if member.claim.mode().hold_lane() == Lane::Shared
        && let Some(limit) = lock.stored_limit()
    {
        member.claim.permits = None;
        return (member.claim.weight() <= limit || !member.counts_as_live()).then_some(member);
    }
    Some(member)
}

/// A row of `beehive_limits`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub permits: i32,
    /// The sum of the weights of the shared holds that have not expired.
    pub used: i64,
    /// The sum of the weights of the shared members of the queue.
    pub wanted: i64,
}

pub fn usage(lock: &impl Lock) -> Option<Usage> {
    let permits = lock.stored_limit()?;
    let weight = |mode: Mode| (mode != Mode::Exclusive).then_some(i64::from(mode.weight()));
    let live = listing::holds(lock).filter(|hold| hold.state != State::Expired);
    Some(Usage {
        permits,
        used: live.filter_map(|hold| weight(hold.entry.mode())).sum(),
        wanted: (listing::queue(lock).filter_map(|queued| weight(queued.mode))).sum(),
    })
}

/// Whether the lock's live holders gave different `permits`, and no stored limit overrules them.
pub fn is_disputed(lock: &impl Lock) -> bool {
    let live = listing::holds(lock).filter(|hold| hold.state == State::Held);
    let mut permits = live.map(|hold| hold.entry.permits);
    lock.lane(Lane::Shared).nth(1).is_some()
        && lock.stored_limit().is_none()
        && (permits.next()).is_some_and(|first| permits.any(|other| other != first))
}
