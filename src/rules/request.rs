//! A place in the queue that outlives the call.

use crate::acquire::{Terms, acquire, again};
use crate::claims::Claims;
use crate::durability::Flush;
use crate::release::{refuse_if_guarded, vacate};
use crate::renew::{renewal, restamped};
use crate::{Change, Decision, Entry, Holder, Lock, Notes, Obstacle, Plan, Seat, Token};

/// Joins the queue, or renews the caller's place in it. A caller with a hold needs no place.
pub fn request(lock: &impl Lock, terms: &Terms) -> Decision<()> {
    let clock = lock.clock();
    let claims = Claims::of(lock, &terms.holder);
    // Even a takeover is waited for: were it rolled back, the caller would have hold and request.
    if !claims.in_flight.is_empty() {
        return Err(Obstacle::writer(lock, &claims.in_flight, Seat::Turn).into());
    }
    let mut changes = Vec::new();
    if let Some(gone) = claims.gone {
        refuse_if_guarded(lock, &gone)?;
        changes.push(Change::Discard(gone));
    }
    if let Some(hold) = claims.hold {
        if clock.quiet_until().is_some() {
            return Ok(Plan::answer(()));
        }
        if let Some(decision) = again(lock, terms, &hold) {
            return decision.map(|plan| plan.map(drop));
        }
        changes.push(vacate(lock, hold)?);
    }

    let old = claims.request;
    let lane = terms.mode.queue_lane();
    let lease = terms.lease.or(old.as_ref().map(|old| old.lease));
    let kept = old.as_ref().filter(|old| old.lane == lane);
    let new = Entry {
        lane,
        place: kept.map_or_else(|| lock.fresh_token(), |old| old.place),
        holder: terms.holder.clone(),
        permits: terms.mode.permits(),
        lease: lease.unwrap_or(terms.default_lease),
        stamp: clock.now,
        since: kept.map_or(clock.now.wall, |old| old.since),
        keeper: terms.keeper,
        ..Entry::default()
    };
    let notes = Notes::Kept;
    changes.push(match old {
        Some(old) => Change::Update { old, new, notes },
        None => Change::Insert(new),
    });
    Ok(Plan::new((), changes, Flush::Required))
}

/// Turns the caller's request into a hold, which `connection` keeps if the request asked for that.
pub fn take_up(lock: &impl Lock, caller: &Holder, connection: i64) -> Decision<Option<Token>> {
    let claims = Claims::of(lock, caller).in_turn(lock)?;
    let Some(claim) = claims.hold.as_ref().or(claims.request.as_ref()) else {
        return Err(claims.refusal().into());
    };
    let terms = Terms {
        mode: claim.mode(),
        keeper: claim
            .keeper
            .filter(|_| claim.is_request())
            .and(Some(connection)),
        ..Terms::exclusive(caller.clone(), None, claim.lease)
    };
    acquire(lock, &terms, None)
}

/// Starts the request's lease anew, after a wait that ended before its turn came.
pub fn keep_place(lock: &impl Lock, caller: &Holder) -> Plan<()> {
    let Some(old) = Claims::of(lock, caller).request else {
        return Plan::answer(());
    };
    let new = restamped(lock.clock(), &old, None);
    renewal(lock.clock(), old, new).map(drop)
}
