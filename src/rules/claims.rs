//! What the caller itself has on a lock.

use crate::expiry::has_lost_keeper;
use crate::{Entry, Holder, Lock, Obstacle, Refusal, Seat, Stop, TokenCheck, loss};

#[derive(Debug, Default)]
pub(crate) struct Claims {
    /// Live or expired.
    pub hold: Option<Entry>,
    pub request: Option<Entry>,
    /// A hold that has ended with its keeper, but still has its row.
    pub gone: Option<Entry>,
    /// The versions that another transaction is changing. There is then no `hold`.
    pub in_flight: Vec<Entry>,
    /// That transaction is another holder's, and is taking the hold away.
    pub is_being_taken: bool,
    /// Another role has a claim under the same node and thread.
    pub has_namesake: bool,
}

/// The caller's exclusive hold, if that is at hand. A holder never has a request as well.
fn plain_hold(lock: &impl Lock, caller: &Holder) -> Option<Entry> {
    (lock.sole_hold()).filter(|hold| {
        hold.holder == *caller && !hold.is_given_up() && !has_lost_keeper(lock, hold)
    })
}

/// The hold, which must be the caller's, once no other connection of the caller's is changing it.
pub(crate) fn own_hold(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
) -> Result<Entry, Stop> {
    own(lock, caller, token, |claims| claims.hold.take())
}

/// The same, or else the caller's request, which no token matches.
pub(crate) fn own_claim(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
) -> Result<Entry, Stop> {
    own(lock, caller, token, |claims| {
        let request = claims.request.take_if(|_| token == TokenCheck::Unchecked);
        request.or(claims.hold.take())
    })
}

fn own(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
    pick: impl FnOnce(&mut Claims) -> Option<Entry>,
) -> Result<Entry, Stop> {
    let is_meant = |claim: &Entry| token.admits(claim.token);
    if let Some(hold) = plain_hold(lock, caller) {
        return Some(hold).filter(is_meant).ok_or(Refusal::NotHeld.into());
    }
    let mut claims = Claims::of(lock, caller).in_turn(lock)?;
    let claim = pick(&mut claims).filter(is_meant);
    claim.ok_or_else(|| claims.refusal().into())
}

impl Claims {
    pub fn of(lock: &impl Lock, caller: &Holder) -> Self {
        let mut claims = Self {
            hold: plain_hold(lock, caller),
            ..Self::default()
        };
        if claims.hold.is_some() {
            return claims;
        }
        for claim in lock.claims_of(caller) {
            if claim.is_given_up() {
                continue;
            }
            if claim.is_settled() && has_lost_keeper(lock, &claim) {
                claims.gone = Some(claim);
            } else if claim.holder.role != caller.role {
                claims.has_namesake = true;
            } else if !claim.is_settled() {
                claims.in_flight.push(claim);
            } else if claim.is_hold() {
                claims.hold = Some(claim);
            } else {
                claims.request = Some(claim);
            }
        }
        if !claims.in_flight.is_empty() {
            claims.hold = None;
            let is_noticed = |claim| loss::is_noticed(lock, claim);
            claims.is_being_taken = claims.in_flight.iter().any(is_noticed);
        }
        claims
    }

    /// These claims, once no other connection of the caller's is changing them.
    pub fn in_turn(self, lock: &impl Lock) -> Result<Self, Obstacle> {
        if self.in_flight.is_empty() || self.is_being_taken {
            Ok(self)
        } else {
            Err(Obstacle::writer(lock, &self.in_flight, Seat::Turn))
        }
    }

    /// Why the caller has nothing.
    pub fn refusal(&self) -> Refusal {
        if self.has_namesake {
            Refusal::OtherRole
        } else {
            Refusal::NotHeld
        }
    }
}
