//! The stakes that the caller itself has on a lock.

use crate::liveness::{blocking, is_lost_to_holder, loss, recall};
use crate::{Entry, Holder, Lock, Obstacle, Refusal, Stop, TokenCheck, WaitFor};

/// A holder has a hold or a request on a lock, never both.
#[derive(Debug, Default)]
pub(crate) struct Stakes {
    /// The caller's hold, live or expired.
    pub hold: Option<Entry>,
    pub request: Option<Entry>,
    /// A hold that has ended but still has its row, as when its keeper has disconnected.
    pub gone: Option<Entry>,
    /// The tuples that another transaction is changing. While there are any, `hold` is none.
    pub unsettled: Vec<Entry>,
    /// The transaction that is changing `unsettled` is a taker's or an administrator's, and is
    /// taking the stake away.
    pub is_being_taken: bool,
    /// Another role has a stake under the same node and thread.
    pub has_namesake: bool,
}

/// The caller's hold, once no other connection of the caller's is changing it.
pub(crate) fn own_hold(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
) -> Result<Entry, Stop> {
    let mut stakes = Stakes::of(lock, caller).once_settled(lock)?;
    let hold = stakes.hold.take().filter(|hold| token.admits(hold.token));
    hold.ok_or_else(|| stakes.refusal().into())
}

/// [`own_hold`], for a call that would renew it.
pub(crate) fn renewable_hold(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
) -> Result<Entry, Stop> {
    let hold = own_hold(lock, caller, token)?;
    if recall::is_recalled(lock.clock(), &hold) {
        return Err(Refusal::Recalled.into());
    }
    Ok(hold)
}

/// [`own_hold`], or else the caller's request. A call that gives a token never means a request.
pub(crate) fn own_stake(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
) -> Result<Entry, Stop> {
    let mut stakes = Stakes::of(lock, caller).once_settled(lock)?;
    let request = stakes.request.take_if(|_| token == TokenCheck::Unchecked);
    let hold = stakes.hold.take().filter(|hold| token.admits(hold.token));
    request.or(hold).ok_or_else(|| stakes.refusal().into())
}

impl Stakes {
    pub fn of(lock: &impl Lock, caller: &Holder) -> Self {
        let mut stakes = Self::default();
        // Nobody has a second stake beside an exclusive hold, so there is no more to look for.
        let exclusive = lock.settled_exclusive_hold();
        if let Some(hold) = exclusive.filter(|hold| hold.holder == *caller) {
            stakes.sort_in(lock, caller, hold);
        }
        if stakes.hold.is_some() {
            return stakes;
        }
        for stake in lock.stakes_of(caller) {
            stakes.sort_in(lock, caller, stake);
        }
        if !stakes.unsettled.is_empty() {
            stakes.hold = None;
            let has_notice = |stake| loss::notice_of(lock, stake).is_some();
            stakes.is_being_taken = stakes.unsettled.iter().any(has_notice);
        }
        stakes
    }

    fn sort_in(&mut self, lock: &impl Lock, caller: &Holder, stake: Entry) {
        if stake.is_given_up() {
            return;
        }
        if stake.is_settled() && is_lost_to_holder(lock, &stake) {
            self.gone = Some(stake);
        } else if stake.holder.role != caller.role {
            self.has_namesake = true;
        } else if !stake.is_settled() {
            self.unsettled.push(stake);
        } else if stake.is_hold() {
            self.hold = Some(stake);
        } else {
            self.request = Some(stake);
        }
    }

    /// These stakes, once no other connection of the caller's is changing them. A takeover is not
    /// waited for: the stake counts as lost at once.
    pub fn once_settled(self, lock: &impl Lock) -> Result<Self, Obstacle> {
        if self.unsettled.is_empty() || self.is_being_taken {
            Ok(self)
        } else {
            Err(self.obstacle(lock))
        }
    }

    /// The transaction that is changing these stakes.
    pub fn obstacle(&self, lock: &impl Lock) -> Obstacle {
        blocking::obstacle(lock, &self.unsettled, WaitFor::Transaction)
    }

    /// The error for a caller that turns out not to have the stake that it means.
    pub fn refusal(&self) -> Refusal {
        if self.has_namesake {
            Refusal::OtherRole
        } else {
            Refusal::NotHeld
        }
    }
}
