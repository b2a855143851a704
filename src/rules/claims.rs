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

impl Claims {
    pub fn of(lock: &impl Lock, caller: &Holder) -> Self {
        // A holder never has both a hold and a request.
        let is_plainly_own = |hold: &Entry| hold.holder == *caller && !hold.is_given_up();
        let at_hand = lock.sole_hold().filter(is_plainly_own);
        let mut claims = Self::default();
        for claim in at_hand.map_or_else(|| lock.claims_of(caller), |hold| vec![hold]) {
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
