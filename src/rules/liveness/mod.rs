//! Whether a hold or a request is live. No other module decides that.

pub(crate) mod blocking;
pub mod durability;
pub mod expiry;
pub mod loss;
pub mod recall;
pub mod stall;

use crate::liveness::expiry::Lease;
use crate::time::{Clock, Micros, NEVER};
use crate::{Entry, Lane, Lock, Xid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// Live until this moment at least, on the steady clock.
    Live(Micros),
    /// Counts as live until this transaction ends, since its commit or rollback may leave it so.
    Undecided(Xid),
    /// Anyone may end the stake. Until someone does, it is still its holder's to renew.
    Expired,
    /// The row stands for nothing: it is free, or its keeper has disconnected.
    Gone,
}

/// The liveness of a row, for a caller that it might block.
pub fn of(lock: &impl Lock, row: &Entry) -> Liveness {
    if row.is_free() {
        Liveness::Gone
    } else if let Some(write) = row.uncommitted {
        Liveness::Undecided(write.xid)
    } else if has_lost_keeper(lock, row) {
        Liveness::Gone
    } else {
        by_lease(lock, row)
    }
}

/// The liveness of a tuple of a stake by its lease and its node's heartbeats, whatever another
/// transaction is doing to that tuple.
pub(crate) fn by_lease(lock: &impl Lock, stake: &Entry) -> Liveness {
    let clock = lock.clock();
    // Most stakes are live by their own stamp, which spares reading the heartbeats.
    match of_lease(clock, &Lease::of_row(clock, stake)) {
        Liveness::Expired => of_lease(clock, &Lease::with_heartbeats(lock, stake)),
        live => live,
    }
}

pub(crate) fn of_lease(clock: &Clock, lease: &Lease) -> Liveness {
    if lease.until > clock.now.steady {
        Liveness::Live(lease.until)
    } else {
        (lease.uncommitted_heartbeat).map_or(Liveness::Expired, Liveness::Undecided)
    }
}

/// Whether the row by itself proves that this settled hold is live. If not, the hold may still be
/// live by a heartbeat or through its keeper.
pub(crate) fn is_live_by_row(clock: &Clock, hold: &Entry) -> bool {
    expiry::keeper(clock, hold).is_none()
        && of_lease(clock, &Lease::of_row(clock, hold)) != Liveness::Expired
}

/// Whether the connection that kept this hold alive has gone, or the holder has waived the hold.
pub(crate) fn has_lost_keeper(lock: &impl Lock, stake: &Entry) -> bool {
    expiry::keeper(lock.clock(), stake)
        .is_some_and(|keeper| !lock.is_connected(keeper) || loss::is_waived(lock, stake))
}

/// Whether a settled stake is no longer its holder's, although it still has its row.
pub(crate) fn is_lost_to_holder(lock: &impl Lock, stake: &Entry) -> bool {
    has_lost_keeper(lock, stake) || is_outranked(lock, stake)
}

/// Whether a conflicting hold was granted after this one ran out.
///
/// A grant ends the holds that it conflicts with, so this is true only in a copy of the table.
/// Triggers and logical decoding do not see the mark of [`crate::Change::Discard`]. If the
/// discarding transaction rolled back, the copy has the old hold unmarked, beside the newer one.
/// The grace and heartbeats are left out here, since in the copy they could revive the old hold.
fn is_outranked(lock: &impl Lock, hold: &Entry) -> bool {
    let clock = lock.clock();
    let has_run_out = || clock.steady(hold.stamp).saturating_add(hold.lease) <= clock.now.steady;
    if !hold.is_hold() || !has_run_out() || expiry::own_expiry(clock, hold) == NEVER {
        return false;
    }
    let is_newer = |other: &Entry| other.is_hold() && other.token > hold.token;
    let newest_shared = || lock.lane(Lane::Shared).find(Entry::is_hold);
    lock.lane(Lane::Exclusive).any(|other| is_newer(&other))
        || lock.is_outranked_by_path(hold)
        || (hold.lane == Lane::Exclusive && newest_shared().is_some_and(|other| is_newer(&other)))
}
