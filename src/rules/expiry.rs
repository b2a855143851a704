//! When a hold or a request ends.

use crate::time::{Clock, Micros, NEVER, Stamp};
use crate::{Entry, Lock, Xid, loss};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Until this moment at least.
    Live(Micros),
    /// Counts as live until this transaction ends.
    Undecided(Xid),
    /// Anyone may end it. Until then it is still its holder's.
    Expired,
    /// Free, or its keeper has disconnected.
    Gone,
}

/// A claim's lease as it stands after the node's heartbeats.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub renewed: Stamp,
    pub until: Micros,
    /// A heartbeat that has yet to commit.
    pub prolonged_by: Option<Xid>,
}

pub fn standing(lock: &impl Lock, claim: &Entry) -> Standing {
    if claim.is_free {
        return Standing::Gone;
    }
    if let Some(flight) = claim.flight {
        return Standing::Undecided(flight.xid);
    }
    if has_lost_keeper(lock, claim) {
        return Standing::Gone;
    }
    let clock = lock.clock();
    let own = own_expiry(clock, claim);
    if own > clock.now.steady {
        return Standing::Live(own);
    }
    let term = term(lock, claim);
    if term.until > clock.now.steady {
        Standing::Live(term.until)
    } else {
        let prolonged_by = term.prolonged_by;
        prolonged_by.map_or(Standing::Expired, Standing::Undecided)
    }
}

/// The connection that keeps this hold in this run of the server, whether or not it still lives.
pub fn keeper(clock: &Clock, claim: &Entry) -> Option<i64> {
    let is_kept = claim.is_hold() && clock.is_this_run(claim.stamp);
    claim.keeper.filter(|_| is_kept)
}

/// Whether the connection that kept this hold has gone, or its holder has waived it.
pub fn has_lost_keeper(lock: &impl Lock, claim: &Entry) -> bool {
    keeper(lock.clock(), claim)
        .is_some_and(|keeper| !lock.is_connected(keeper) || loss::is_waived(lock, claim))
}

/// When the claim ends if its node sends no heartbeat and its keeper, if any, stays.
pub fn own_expiry(clock: &Clock, claim: &Entry) -> Micros {
    let renewed = clock.steady(claim.stamp);
    match &claim.job {
        Some(_) if claim.is_given_up() => renewed,
        Some(job) if claim.has_fixed_end() => {
            let kept_until = clock.steady(job.started) + job.kept_for;
            if claim.is_finished() {
                kept_until
            } else {
                kept_until.max(renewed + claim.lease)
            }
        }
        _ if claim.is_hold() && claim.keeper.is_some() => {
            if clock.is_standby || clock.is_this_run(claim.stamp) {
                NEVER
            } else {
                renewed.max(clock.reopened()) + claim.lease
            }
        }
        _ => clock.expiry(claim.stamp, claim.lease),
    }
}

pub fn term(lock: &impl Lock, claim: &Entry) -> Term {
    let clock = lock.clock();
    let mut term = Term {
        renewed: claim.stamp,
        until: own_expiry(clock, claim),
        prolonged_by: None,
    };
    if claim.has_fixed_end() {
        return term;
    }
    let beats = lock.heartbeats_of(&claim.holder.node);
    if !beats.is_empty() && claim.is_hold() && loss::is_waived(lock, claim) {
        return term;
    }
    for beat in beats {
        if beat.is_free || beat.holder.role != claim.holder.role {
            continue;
        }
        term.prolonged_by = beat.flight.map(|flight| flight.xid).or(term.prolonged_by);
        if beat.is_pending() {
            continue;
        }
        term.until = (term.until).max(expiry_by_heartbeat(clock, beat.stamp, claim.lease));
        if clock.steady(beat.stamp) > clock.steady(term.renewed) {
            term.renewed = beat.stamp;
        }
    }
    term
}

fn expiry_by_heartbeat(clock: &Clock, beat: Stamp, lease: Micros) -> Micros {
    let expiry = clock.expiry(beat, lease);
    if clock.is_standby || clock.is_this_run(beat) || lease <= clock.grace {
        return expiry;
    }
    // A crash may have lost heartbeats of half the grace, which does not cover so long a lease.
    expiry.max(clock.opened.min(beat.wall + clock.grace / 2) + lease)
}
