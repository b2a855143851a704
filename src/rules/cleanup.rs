//! Which rows have had their time.

use crate::durability::Flush;
use crate::expiry::{Standing, keeper, own_expiry, standing, term};
use crate::time::{Clock, Micros};
use crate::{Change, Entry, Lane, Lock, Plan, loss};

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// `beehive.retention`, above zero.
    pub retention: Micros,
    /// Somebody asked for this cleanup. Otherwise an abandoned temporary job stays on show for as
    /// long as any expired hold.
    pub is_asked_for: bool,
}

/// A quick test, from the row alone. [`remove`] has the last word.
pub fn may_be_due(clock: &Clock, row: &Entry, policy: Policy) -> bool {
    let ended = if row.is_claim() && keeper(clock, row).is_none() {
        own_expiry(clock, row)
    } else {
        clock.steady(row.stamp)
    };
    row.is_settled() && is_past(clock, row, ended, policy)
}

/// Removes a row that [`may_be_due`], if it is. Answers whether it did.
///
/// `has_claims` tells whether the node of a heartbeat has a hold or a request.
pub fn remove(
    lock: &impl Lock,
    row: Entry,
    policy: Policy,
    has_claims: impl FnOnce() -> bool,
) -> Plan<bool> {
    let clock = lock.clock();
    let heartbeats = || {
        let beats = lock.heartbeats_of(&row.holder.node).into_iter();
        beats.filter(|beat| beat.holder.role == row.holder.role && !beat.is_free)
    };
    let is_awaited = || lock.waiters().iter().any(|call| call.ticket == row.place);
    let is_due = may_be_due(clock, &row, policy)
        && match row.lane {
            _ if row.is_free => true,
            Lane::Heartbeat => !has_claims(),
            // A notice waits for as long as its node may still come for it.
            Lane::Loss => heartbeats().all(|beat| may_be_due(clock, &beat, policy)),
            _ if row.is_hold() && lock.is_guarded(row.token) => false,
            _ if is_awaited() => false,
            _ => match standing(lock, &row) {
                Standing::Gone => true,
                Standing::Expired => is_past(clock, &row, term(lock, &row).until, policy),
                Standing::Live(_) | Standing::Undecided(_) => false,
            },
        };
    if !is_due {
        return Plan::answer(false);
    }

    let mut changes = Vec::new();
    let is_lost = row.is_hold() && !row.has_fixed_end() && keeper(clock, &row).is_none();
    if is_lost && heartbeats().next().is_some() {
        changes.push(Change::Insert(loss::notice(&row, clock.now)));
    }
    changes.push(Change::Discard(row));
    Plan::new(true, changes, Flush::Optional)
}

/// Whether a row whose claim `ended` then has been kept long enough.
fn is_past(clock: &Clock, row: &Entry, ended: Micros, policy: Policy) -> bool {
    let job = row.job.as_ref().filter(|_| !row.is_free);
    let due = match job {
        _ if row.is_free && row.lane != Lane::Sole => return true,
        Some(_) if row.is_finished() => ended,
        Some(job) if job.is_permanent || policy.is_asked_for => {
            ended.max(clock.steady(job.started) + job.retention)
        }
        _ => ended.saturating_add(policy.retention),
    };
    due <= clock.now.steady
}
