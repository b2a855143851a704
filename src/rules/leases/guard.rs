//! Whether a hold is still the caller's.

use crate::failover::pause;
use crate::leases::stakes::Stakes;
use crate::liveness::{self, Liveness, loss, recall};
use crate::{Decision, Entry, Holder, Lock, Plan, Token, TokenCheck};

/// The token of the caller's hold, for its transaction to be tied to. An expired or recalled hold
/// will do: as long as nobody has ended it, nobody else has had the lock.
pub fn guard(lock: &impl Lock, caller: &Holder, token: TokenCheck) -> Decision<Token> {
    let stakes = Stakes::of(lock, caller);
    match lasting_hold(lock, &stakes) {
        Some(hold) if token.admits(hold.token) => {
            pause::refuse_unless_carried(lock.clock(), hold)?;
            Ok(Plan::answer(hold.token))
        }
        _ => Err(stakes.once_settled(lock)?.refusal().into()),
    }
}

/// Whether the guarded hold has not ended, and no other transaction is ending it.
pub fn still_stands(lock: &impl Lock, caller: &Holder, token: Token) -> bool {
    let stakes = Stakes::of(lock, caller);
    lasting_hold(lock, &stakes).is_some_and(|hold| hold.token == token)
}

/// Whether the caller has this hold, and nobody is recalling it and no other holder ending it.
/// Another of the caller's own connections may be.
pub fn is_not_lost(lock: &impl Lock, caller: &Holder, token: Token) -> bool {
    let stakes = Stakes::of(lock, caller);
    let mut tuples = stakes.hold.iter().chain(&stakes.unsettled);
    !tuples.any(|tuple| tuple.token == token && recall::is_recalled(lock.clock(), tuple))
        && committed_hold(lock, &stakes)
            .is_some_and(|hold| hold.token == token && !loss::is_waived(lock, hold))
}

/// The token of the caller's hold, if that hold is committed and live, and is not recalled.
pub fn live_token(lock: &impl Lock, caller: &Holder) -> Option<Token> {
    let stakes = Stakes::of(lock, caller);
    let hold = committed_hold(lock, &stakes)?;
    let is_live = matches!(liveness::by_lease(lock, hold), Liveness::Live(_))
        && !recall::is_recalled(lock.clock(), hold);
    (is_live && lock.clock().quiet_until().is_none()).then_some(hold.token)
}

/// The caller's hold, if it will be there whether or not another open transaction commits.
fn lasting_hold<'a>(lock: &impl Lock, stakes: &'a Stakes) -> Option<&'a Entry> {
    committed_hold(lock, stakes).filter(|hold| {
        let is_next_tuple = |new: &Entry| new.token == hold.token && !new.is_being_deleted();
        hold.is_settled() || stakes.unsettled.iter().any(is_next_tuple)
    })
}

/// The tuple of the caller's hold that is committed, or is this transaction's own.
fn committed_hold<'a>(lock: &impl Lock, stakes: &'a Stakes) -> Option<&'a Entry> {
    let mut tuples = stakes.hold.iter().chain(&stakes.unsettled);
    let hold = tuples.find(|tuple| tuple.is_hold() && !tuple.is_being_inserted());
    hold.filter(|hold| !stakes.is_being_taken && !liveness::has_lost_keeper(lock, hold))
}
