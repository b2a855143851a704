//! Whether a hold is still the caller's.

use crate::claims::Claims;
use crate::failover::pause;
use crate::liveness::{self, Liveness};
use crate::{Decision, Entry, Holder, Lock, Plan, Token, TokenCheck};

/// The token of the caller's hold, for its transaction to be tied to. An expired hold will do: as
/// long as nobody has ended it, nobody else has had the lock.
pub fn guard(lock: &impl Lock, caller: &Holder, token: TokenCheck) -> Decision<Token> {
    let claims = Claims::of(lock, caller);
    match lasting_hold(lock, &claims) {
        Some(hold) if token.admits(hold.token) => {
            pause::refuse_unless_carried(lock.clock(), hold)?;
            Ok(Plan::answer(hold.token))
        }
        _ => Err(claims.once_settled(lock)?.refusal().into()),
    }
}

/// Whether the guarded hold has not ended, and no other transaction is ending it.
pub fn still_stands(lock: &impl Lock, caller: &Holder, token: Token) -> bool {
    let claims = Claims::of(lock, caller);
    lasting_hold(lock, &claims).is_some_and(|hold| hold.token == token)
}

/// The token of the caller's hold, if that hold is committed and live.
pub fn live_token(lock: &impl Lock, caller: &Holder) -> Option<Token> {
    let claims = Claims::of(lock, caller);
    let hold = committed_hold(lock, &claims)?;
    let is_live = matches!(liveness::by_lease(lock, hold), Liveness::Live(_));
    (is_live && lock.clock().quiet_until().is_none()).then_some(hold.token)
}

/// The caller's hold, if it will be there whether or not another open transaction commits.
fn lasting_hold<'a>(lock: &impl Lock, claims: &'a Claims) -> Option<&'a Entry> {
    committed_hold(lock, claims).filter(|hold| {
        let is_next_version = |new: &Entry| new.token == hold.token && !new.is_being_deleted();
        hold.is_settled() || claims.unsettled.iter().any(is_next_version)
    })
}

/// The version of the caller's hold that is committed, or is this transaction's own.
fn committed_hold<'a>(lock: &impl Lock, claims: &'a Claims) -> Option<&'a Entry> {
    let mut versions = claims.hold.iter().chain(&claims.unsettled);
    let hold = versions.find(|version| version.is_hold() && !version.is_being_inserted());
    hold.filter(|hold| !claims.is_being_taken && !liveness::has_lost_keeper(lock, hold))
}
