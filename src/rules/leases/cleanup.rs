//! Which rows are old enough to be removed.

use crate::liveness::expiry::{Lease, keeper, own_expiry};
use crate::liveness::{self, Liveness, loss};
use crate::time::{Clock, Micros, Stamp};
use crate::{Change, Entry, Kind, Lock, Outcome, Plan, queue};

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// `beehive.retention`, above zero.
    pub retention: Micros,
    /// Set for a call of `beehive_cleanup`, which removes an abandoned temporary job after the
    /// job's own retention. Automatic cleanup leaves it in the views for as long as any expired
    /// hold.
    pub is_asked_for: bool,
}

/// Whether a row with this stamp is too young to be due, unless it is a job's or has been discarded.
pub fn is_young(clock: &Clock, stamp: Stamp, policy: Policy) -> bool {
    clock.steady(stamp).saturating_add(policy.retention) > clock.now.steady
}

/// Whether the row may be due for removal, judged from the row alone. [`remove`] has the last word.
pub fn may_be_due(clock: &Clock, row: &Entry, policy: Policy) -> bool {
    let ended = if row.is_stake() && keeper(clock, row).is_none() {
        own_expiry(clock, row)
    } else {
        clock.steady(row.stamp)
    };
    row.is_settled() && row.kind != Kind::Limit && is_past(clock, row, ended, policy)
}

/// Removes the row if it is due, and answers whether it was removed.
///
/// `has_stakes` tells whether the node of a heartbeat has a hold or a request.
pub fn remove(
    lock: &impl Lock,
    row: Entry,
    policy: Policy,
    has_stakes: impl FnOnce() -> bool,
) -> Plan<bool> {
    let clock = lock.clock();
    let heartbeats = || {
        let beats = lock.heartbeats_of(&row.holder.node).into_iter();
        beats.filter(|beat| beat.holder.role == row.holder.role && !beat.is_free())
    };
    let is_due = may_be_due(clock, &row, policy)
        && match row.kind {
            Kind::Marker | Kind::Discarded => true,
            Kind::Heartbeat => !has_stakes(),
            // An intent goes with its stake: see `intent::remove`.
            Kind::Limit | Kind::Intent => false,
            // It goes with its hold, unless the table was edited by hand.
            Kind::RecallNotice => {
                (lock.stakes_of(&row.holder).iter()).all(|it| it.token != row.token)
            }
            // Without its waiver, a notice would be reported again.
            Kind::Waiver if loss::alike(lock, &row, Kind::Notice).next().is_some() => false,
            // A notice stays for as long as its node sends heartbeats, which report it.
            Kind::Notice | Kind::Waiver => {
                heartbeats().all(|beat| may_be_due(clock, &beat, policy))
            }
            Kind::Hold if lock.is_guarded(row.token) => false,
            Kind::Request if queue::is_awaited(lock, &row) => false,
            Kind::Hold | Kind::Request => match liveness::of(lock, &row) {
                Liveness::Gone => true,
                Liveness::Expired => is_past(
                    clock,
                    &row,
                    Lease::with_heartbeats(lock, &row).until,
                    policy,
                ),
                Liveness::Live(_) | Liveness::Undecided(_) => false,
            },
        };
    if !is_due {
        return Plan::answer(false);
    }

    // A node that sends heartbeats would go on believing in the hold unless it is told.
    let mut changes = Vec::new();
    let is_lost = row.is_hold() && !row.has_fixed_end() && keeper(clock, &row).is_none();
    if is_lost && heartbeats().next().is_some() {
        // A discarded row blocks nobody, so this transaction needs no short allowance.
        let notice = loss::notice(&row, clock.now, policy.retention);
        changes.push(Change::Insert(notice));
    }
    changes.push(Change::Discard(row));
    Plan::new(true, Outcome::CleanedUp, changes)
}

/// Whether a row whose stake was over at `ended` has been kept long enough.
fn is_past(clock: &Clock, row: &Entry, ended: Micros, policy: Policy) -> bool {
    let job = row.job.as_ref().filter(|_| !row.is_free());
    let due = match job {
        _ if row.kind == Kind::Discarded => return true,
        Some(_) if row.is_finished() => ended,
        Some(job) if job.is_permanent() || policy.is_asked_for => {
            ended.max(clock.steady(job.started) + job.retention())
        }
        _ => ended.saturating_add(policy.retention),
    };
    due <= clock.now.steady
}
