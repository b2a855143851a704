//! Whether a hold is still the caller's.

use crate::claims::Claims;
use crate::expiry::{has_lost_keeper, own_expiry, term};
use crate::renew::refuse_if_quiet;
use crate::{Decision, Entry, Holder, Lock, Obstacle, Plan, Seat, Token, TokenCheck};

/// The token of the hold that a transaction may be tied to, expired or not.
pub fn guard(lock: &impl Lock, caller: &Holder, token: TokenCheck) -> Decision<Token> {
    refuse_if_quiet(lock.clock())?;
    let claims = Claims::of(lock, caller);
    match lasting_hold(lock, &claims) {
        Some(hold) if token.admits(hold.token) => Ok(Plan::answer(hold.token)),
        _ if claims.in_flight.is_empty() || claims.is_being_taken => Err(claims.refusal().into()),
        _ => Err(Obstacle::writer(lock, &claims.in_flight, Seat::Turn).into()),
    }
}

/// Whether the guarded hold has not ended, and no other transaction is ending it.
pub fn still_stands(lock: &impl Lock, caller: &Holder, token: Token) -> bool {
    let claims = Claims::of(lock, caller);
    lasting_hold(lock, &claims).is_some_and(|hold| hold.token == token)
}

/// The token of the caller's hold, if that is committed and live.
pub fn live_token(lock: &impl Lock, caller: &Holder) -> Option<Token> {
    let clock = lock.clock();
    let claims = Claims::of(lock, caller);
    let hold = committed_hold(lock, &claims)?;
    let now = clock.now.steady;
    let is_live = own_expiry(clock, hold) > now || term(lock, hold).until > now;
    (is_live && clock.quiet_until().is_none()).then_some(hold.token)
}

/// The hold, if it will be there whether a transaction in flight commits or not.
fn lasting_hold<'a>(lock: &impl Lock, claims: &'a Claims) -> Option<&'a Entry> {
    committed_hold(lock, claims).filter(|hold| {
        let is_successor = |new: &Entry| new.token == hold.token && !new.is_superseded();
        hold.is_settled() || claims.in_flight.iter().any(is_successor)
    })
}

fn committed_hold<'a>(lock: &impl Lock, claims: &'a Claims) -> Option<&'a Entry> {
    let mut versions = claims.hold.iter().chain(&claims.in_flight);
    let hold = versions.find(|version| version.is_hold() && !version.is_pending());
    hold.filter(|hold| !claims.is_being_taken && !has_lost_keeper(lock, hold))
}
