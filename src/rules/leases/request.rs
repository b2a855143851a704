//! Requests: places in the wait queue that outlive the call.

use crate::leases::acquire;
use crate::leases::release::{self, wait_if_guarded};
use crate::leases::renew::{renewal, restamped};
use crate::leases::stakes::Stakes;
use crate::leases::terms::Terms;
use crate::liveness::{self, Liveness};
use crate::{
    Change, ConnectionId, Decision, Entry, Holder, Kind, Lock, Outcome, Plan, Refusal, Stop, Token,
};

/// Joins the queue, or renews the caller's request. A caller that has the lock needs no request,
/// and is treated as by [`acquire::acquire`].
pub fn request(lock: &impl Lock, terms: &Terms) -> Decision<()> {
    let clock = lock.clock();
    let stakes = Stakes::of(lock, &terms.holder);
    // Even a takeover is waited for: if it rolled back, the caller would have a hold and a request.
    if !stakes.unsettled.is_empty() {
        return Err(stakes.obstacle(lock).into());
    }
    let mut changes = Vec::new();
    if let Some(gone) = stakes.gone {
        wait_if_guarded(lock, &gone)?;
        // A hold that is over because a newer conflicting one exists may still look live to others.
        changes.push(match liveness::of(lock, &gone) {
            Liveness::Gone => Change::Discard(gone),
            _ => Change::Delete(gone),
        });
    }
    if let Some(hold) = stakes.hold {
        if clock.quiet_until().is_some() {
            return Ok(Plan::answer(()));
        }
        if let Some(decision) = acquire::reacquire(lock, terms, &hold) {
            return decision.map(|plan| plan.map(drop));
        }
        changes.push(release::end(lock, hold)?);
    }

    let old = stakes.request;
    let lane = terms.mode.queue_lane();
    // A request for another mode goes to the back of the queue.
    let same_mode = old.as_ref().filter(|old| old.lane == lane);
    let new = Entry {
        kind: Kind::Request,
        lane,
        place: same_mode.map_or_else(|| lock.fresh_token(), |old| old.place),
        holder: terms.holder.clone(),
        permits: terms.mode.permits(),
        weight: terms.mode.extra_weight(),
        lease: terms.lease_after(old.as_ref()),
        stamp: clock.now,
        since: same_mode.map_or(clock.now.wall, |old| old.since),
        waited: old.as_ref().and_then(|old| old.waited),
        keeper: terms.keeper,
        ..Entry::default()
    };
    changes.push(match old {
        Some(old) => Change::amend(old, new),
        None => Change::Insert(new),
    });
    Ok(Plan::new((), Outcome::Enqueued, changes))
}

/// Turns the caller's request into a hold, which `connection` keeps alive if the request asked for
/// `keep_alive`.
pub fn take_up(
    lock: &impl Lock,
    caller: &Holder,
    connection: ConnectionId,
) -> Decision<Option<Token>> {
    let (stake, mut terms) = requested(lock, caller)?;
    if stake.is_request() && stake.path.is_some() {
        // Only `paths::acquire` looks at the ancestors.
        return Err(Refusal::OtherMode.into());
    }
    terms.keeper = (stake.is_request() && stake.keeper.is_some()).then_some(connection);
    acquire::acquire(lock, &terms, None)
}

/// [`acquire::clear`], after [`take_up`] has answered [`Stop::TooManyRows`].
pub fn clear(lock: &impl Lock, caller: &Holder, rows: Vec<Entry>) -> Decision<()> {
    let (_, terms) = requested(lock, caller)?;
    acquire::clear(lock, &terms, rows)
}

/// The caller's request, or the hold that it has become, and the terms that it stands for.
fn requested(lock: &impl Lock, caller: &Holder) -> Result<(Entry, Terms), Stop> {
    let stakes = Stakes::of(lock, caller).once_settled(lock)?;
    let refusal = stakes.refusal();
    let stake = stakes.hold.or(stakes.request).ok_or(refusal)?;
    let terms = Terms {
        mode: stake.mode(),
        ..Terms::exclusive(caller.clone(), None, stake.lease)
    };
    Ok((stake, terms))
}

/// Starts the lease of the caller's request again, after a wait that ended without a grant.
pub fn keep_place(lock: &impl Lock, caller: &Holder) -> Plan<()> {
    let Some(old) = Stakes::of(lock, caller).request else {
        return Plan::answer(());
    };
    let new = restamped(lock.clock(), &old, None);
    renewal(lock.clock(), old, new).map(drop)
}
