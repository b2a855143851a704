//! What the caller itself has on a lock.

use crate::decision::{Obstacle, Refusal, Seat, Stop};
use crate::entry::{Entry, Holder, TokenCheck};
use crate::expiry::has_lost_keeper;
use crate::lock::Lock;

#[derive(Debug, Default)]
pub(crate) struct Claims {
    /// Live or expired.
    pub hold: Option<Entry>,
    pub request: Option<Entry>,
    /// The versions that another transaction is changing. There is then no `hold` or `request`.
    pub in_flight: Vec<Entry>,
    /// That transaction is taking the hold away, and has written this notice.
    pub loss: Option<Entry>,
    /// Another role has a claim under the same node and thread.
    pub has_namesake: bool,
}

impl Claims {
    pub fn of(lock: &impl Lock, caller: &Holder) -> Self {
        let sole = lock.sole_hold().filter(|hold| hold.holder == *caller);
        let found = sole.map_or_else(|| lock.claims_of(caller), |hold| vec![hold]);
        let mut claims = Self::default();
        for claim in found {
            if claim.is_given_up() || (claim.is_settled() && has_lost_keeper(lock, &claim)) {
                continue;
            }
            if claim.holder.role != caller.role {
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
            (claims.hold, claims.request) = (None, None);
            let is_lost = |token| claims.in_flight.iter().any(|claim| claim.token == token);
            let mut losses = lock.losses_of(&caller.node).into_iter();
            claims.loss = losses.find(|loss| is_lost(loss.token));
        }
        claims
    }

    /// The caller's claims, once no other connection of the caller's is changing them.
    pub fn in_turn(lock: &impl Lock, caller: &Holder) -> Result<Self, Obstacle> {
        let claims = Self::of(lock, caller);
        if claims.in_flight.is_empty() || claims.loss.is_some() {
            Ok(claims)
        } else {
            Err(Obstacle::writer(&claims.in_flight, Seat::Turn))
        }
    }

    /// The hold, which must be the caller's.
    pub fn into_hold(mut self, token: TokenCheck) -> Result<Entry, Stop> {
        let hold = self.hold.take().filter(|hold| token.admits(hold.token));
        hold.ok_or_else(|| self.refusal().into())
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
