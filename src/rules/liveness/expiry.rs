//! When the lease of a hold or a request runs out.

use crate::liveness::{loss, recall};
use crate::time::{Clock, Micros, NEVER, Stamp};
use crate::{ConnectionId, Entry, Lock, Xid};

/// A stake's current lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lease {
    /// The renewal or the heartbeat that the lease counts from.
    pub renewed: Stamp,
    /// On the steady clock.
    pub until: Micros,
    /// An open transaction whose heartbeat will prolong the lease if it commits.
    pub uncommitted_heartbeat: Option<Xid>,
}

impl Lease {
    /// The lease that the stake has if its node sends no heartbeat.
    pub fn of_row(clock: &Clock, stake: &Entry) -> Self {
        Self {
            renewed: stake.stamp,
            until: own_expiry(clock, stake),
            uncommitted_heartbeat: None,
        }
    }

    /// The lease, counted from the later of the stake's own stamp and its node's heartbeat.
    pub fn with_heartbeats(lock: &impl Lock, stake: &Entry) -> Self {
        let clock = lock.clock();
        let mut lease = Self::of_row(clock, stake);
        // No heartbeat, whenever it commits, gives more than one at the timeout.
        let is_spent = recall::timeout(stake)
            .is_some_and(|at| expiry_by_heartbeat(clock, at, stake.lease) <= clock.now.steady);
        for beat in heartbeats(lock, stake) {
            let writer = beat
                .uncommitted
                .filter(|_| !is_spent)
                .map(|write| write.xid);
            lease.uncommitted_heartbeat = writer.or(lease.uncommitted_heartbeat);
            if beat.is_being_inserted() {
                continue;
            }
            lease.until = (lease.until).max(expiry_by_heartbeat(clock, beat.stamp, stake.lease));
            if clock.steady(beat.stamp) > clock.steady(lease.renewed) {
                lease.renewed = beat.stamp;
            }
        }
        lease
    }
}

/// The heartbeats that renew the stake, committed or not. One after a job's timeout counts as made
/// at the timeout, since it has overwritten the last one before.
pub(crate) fn heartbeats(lock: &impl Lock, stake: &Entry) -> Vec<Entry> {
    if stake.has_fixed_end() || stake.recall.is_some() {
        return Vec::new();
    }
    let clock = lock.clock();
    let mut beats = lock.heartbeats_of(&stake.holder.node);
    beats.retain(|beat| !beat.is_free() && beat.holder.role == stake.holder.role);
    if !beats.is_empty() && stake.is_hold() && loss::is_waived(lock, stake) {
        return Vec::new();
    }
    if let Some(timeout) = recall::timeout(stake) {
        let is_late = |beat: &&mut Entry| clock.steady(beat.stamp) > clock.steady(timeout);
        (beats.iter_mut().filter(is_late)).for_each(|beat| beat.stamp = timeout);
    }
    beats
}

/// When the keeper of a recalled `keep_alive` hold is to be closed, on the steady clock.
pub(crate) fn keepers_deadline(clock: &Clock, hold: &Entry) -> Option<Micros> {
    hold.recall.as_ref().and(keeper(clock, hold))?;
    Some(hold.stamp.steady + hold.lease)
}

/// The connection that keeps this hold alive in this era of the server, connected or not.
pub fn keeper(clock: &Clock, stake: &Entry) -> Option<ConnectionId> {
    let is_kept = stake.is_hold() && clock.is_this_era(stake.stamp);
    stake.keeper.filter(|_| is_kept)
}

/// The ordinary hold that a `keep_alive` hold of an earlier era has become, or none for any other
/// row. Both expire at the same moment: one lease after holders could first renew in this era.
///
/// The store writes this over the row. Left as it was, the hold would get a whole new lease in each
/// era, and never expire on a server that crashes again and again.
pub fn without_earlier_keeper(clock: &Clock, row: &Entry) -> Option<Entry> {
    let is_kept = row.is_hold() && row.keeper.is_some();
    // The pause after a promotion may yet be ended early, so its end is not written down.
    let is_open = !clock.is_standby && clock.quiet_until().is_none();
    (is_kept && is_open && !clock.is_this_era(row.stamp)).then(|| Entry {
        keeper: None,
        stamp: Stamp {
            wall: row.stamp.wall.max(clock.reopened()),
            ..row.stamp
        },
        ..row.clone()
    })
}

/// When the stake expires if its node sends no heartbeat, and its keeper, if any, stays connected.
pub fn own_expiry(clock: &Clock, stake: &Entry) -> Micros {
    let renewed = clock.steady(stake.stamp);
    match &stake.job {
        Some(_) if stake.is_given_up() => renewed,
        Some(job) if stake.has_fixed_end() => {
            let kept_until = clock.steady(job.started) + job.kept_for;
            if stake.is_finished() {
                kept_until
            } else {
                kept_until.max(renewed + stake.lease)
            }
        }
        _ if stake.is_hold() && stake.keeper.is_some() => {
            if clock.is_standby || clock.is_this_era(stake.stamp) {
                NEVER
            } else {
                renewed.max(clock.reopened()) + stake.lease
            }
        }
        _ => clock.expiry(stake.stamp, stake.lease),
    }
}

fn expiry_by_heartbeat(clock: &Clock, beat: Stamp, lease: Micros) -> Micros {
    let expiry = clock.expiry(beat, lease);
    if !clock.has_outage_since(beat) || lease <= clock.grace {
        return expiry;
    }
    // A crash or a copy may have lost the heartbeats of up to half the grace after this one. The grace does
    // not make up for that when the lease is longer than the grace, so assume the latest.
    expiry.max(clock.opened.min(clock.steady(beat) + clock.grace / 2) + lease)
}
