//! The claims that the caller itself has on a lock.

use crate::liveness::is_lost_to_holder;
use crate::{Entry, Holder, Lock, Obstacle, Refusal, Stop, TokenCheck, WaitFor, loss};

/// A holder has a hold or a request on a lock, never both.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    /// The caller's hold, live or expired.
    pub hold: Option<Entry>,
    pub request: Option<Entry>,
    /// A hold that has ended but still has its row, as when its keeper has disconnected.
    pub gone: Option<Entry>,
    /// The versions that another transaction is changing. While there are any, `hold` is none.
    pub unsettled: Vec<Entry>,
    /// The transaction that is changing `unsettled` is a taker's or an administrator's, and is
    /// taking the claim away.
    pub is_being_taken: bool,
    /// Another role has a claim under the same node and thread.
    pub has_namesake: bool,
}

/// The caller's hold, once no other connection of the caller's is changing it.
pub(crate) fn own_hold(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
) -> Result<Entry, Stop> {
    let mut claims = Claims::of(lock, caller).once_settled(lock)?;
    let hold = claims.hold.take().filter(|hold| token.admits(hold.token));
    hold.ok_or_else(|| claims.refusal().into())
}

/// [`own_hold`], or else the caller's request. A call that gives a token never means a request.
pub(crate) fn own_claim(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
) -> Result<Entry, Stop> {
    let mut claims = Claims::of(lock, caller).once_settled(lock)?;
    let request = claims.request.take_if(|_| token == TokenCheck::Unchecked);
    let hold = claims.hold.take().filter(|hold| token.admits(hold.token));
    request.or(hold).ok_or_else(|| claims.refusal().into())
}

impl Claims {
    pub fn of(lock: &impl Lock, caller: &Holder) -> Self {
        let mut claims = Self::default();
        // Nobody has a second claim beside an exclusive hold, so there is no more to look for.
        let exclusive = lock.settled_exclusive_hold();
        if let Some(hold) = exclusive.filter(|hold| hold.holder == *caller) {
            claims.sort_in(lock, caller, hold);
        }
        if claims.hold.is_some() {
            return claims;
        }
        for claim in lock.claims_of(caller) {
            claims.sort_in(lock, caller, claim);
        }
        if !claims.unsettled.is_empty() {
            claims.hold = None;
            let has_notice = |claim| loss::notice_of(lock, claim).is_some();
            claims.is_being_taken = claims.unsettled.iter().any(has_notice);
        }
        claims
    }

    fn sort_in(&mut self, lock: &impl Lock, caller: &Holder, claim: Entry) {
        if claim.is_given_up() {
            return;
        }
        if claim.is_settled() && is_lost_to_holder(lock, &claim) {
            self.gone = Some(claim);
        } else if claim.holder.role != caller.role {
            self.has_namesake = true;
        } else if !claim.is_settled() {
            self.unsettled.push(claim);
        } else if claim.is_hold() {
            self.hold = Some(claim);
        } else {
            self.request = Some(claim);
        }
    }

    /// These claims, once no other connection of the caller's is changing them. A takeover is not
    /// waited for: the claim counts as lost at once.
    pub fn once_settled(self, lock: &impl Lock) -> Result<Self, Obstacle> {
        if self.unsettled.is_empty() || self.is_being_taken {
            Ok(self)
        } else {
            Err(self.obstacle(lock))
        }
    }

    /// The transaction that is changing these claims.
    pub fn obstacle(&self, lock: &impl Lock) -> Obstacle {
        Obstacle::transaction(lock, &self.unsettled, WaitFor::Transaction)
    }

    /// The error for a caller that turns out not to have the claim that it means.
    pub fn refusal(&self) -> Refusal {
        if self.has_namesake {
            Refusal::OtherRole
        } else {
            Refusal::NotHeld
        }
    }
}
