//! Renewing a hold.

use crate::failover::pause;
use crate::leases::stakes::renewable_hold;
use crate::liveness::durability;
use crate::liveness::expiry::{Lease, own_expiry};
use crate::time::{Clock, Micros, NEVER};
use crate::{Change, Decision, Entry, Holder, Lock, Outcome, Plan, Token, TokenCheck};

/// Starts the lease of the caller's hold again, and answers with its end, on the wall clock.
pub fn renew(
    lock: &impl Lock,
    caller: &Holder,
    lease: Option<Micros>,
    token: TokenCheck,
) -> Decision<Micros> {
    let hold = renewable_hold(lock, caller, token)?;
    pause::refuse_unless_carried(lock.clock(), &hold)?;
    renew_hold(lock.clock(), hold, lease)
}

/// [`renew`] for a holder that has relied on heartbeats, and whose deadline has not passed. In the
/// pause after a promotion, the node's last heartbeat then counts as the hold's own renewal.
pub fn carry_on(lock: &impl Lock, caller: &Holder, token: Token) -> Decision<Micros> {
    let hold = renewable_hold(lock, caller, TokenCheck::Is(Some(token)))?;
    let stamp = Lease::with_heartbeats(lock, &hold).renewed;
    pause::refuse_unless_carried(
        lock.clock(),
        &Entry {
            stamp,
            ..hold.clone()
        },
    )?;
    renew_hold(lock.clock(), hold, None)
}

fn renew_hold(clock: &Clock, hold: Entry, lease: Option<Micros>) -> Decision<Micros> {
    if hold.is_finished() {
        let expiry = clock.wall(own_expiry(clock, &hold), hold.stamp);
        return Ok(Plan::answer(expiry));
    }
    let new = restamped(clock, &hold, lease);
    Ok(renewal(clock, hold, new))
}

/// The stake with its lease starting now.
pub(crate) fn restamped(clock: &Clock, stake: &Entry, lease: Option<Micros>) -> Entry {
    // Under a stamp of this era, the keeper of an earlier era would be taken for one that has
    // disconnected, and the hold would end at once.
    let keeps_keeper = stake.is_request() || clock.is_this_era(stake.stamp);
    Entry {
        lease: lease.unwrap_or(stake.lease),
        stamp: clock.now,
        keeper: stake.keeper.filter(|_| keeps_keeper),
        ..stake.clone()
    }
}

/// Writes a restamped stake, and answers with the end of its lease, on the wall clock.
pub(crate) fn renewal(clock: &Clock, old: Entry, new: Entry) -> Plan<Micros> {
    let outcome = Outcome::Renewed(durability::of_renewal(clock, &old, &new));
    let expiry = match own_expiry(clock, &new) {
        NEVER => clock.now.wall + new.lease,
        steady => clock.wall(steady, new.stamp),
    };
    Plan::new(expiry, outcome, vec![Change::amend(old, new)])
}
