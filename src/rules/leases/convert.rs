//! Changing the mode of a hold.
//!
//! One update turns the old hold into the new one, so there is no moment without either, and a
//! rollback leaves the old one.

use crate::failover::pause;
use crate::leases::release::wait_if_guarded;
use crate::leases::renew::{renewal, restamped};
use crate::leases::stakes::renewable_hold;
use crate::leases::terms::Terms;
use crate::leases::{acquire, grant};
use crate::queue::admission::{admit_conversion, max_sharers};
use crate::{
    Applicant, Change, Decision, Entry, Holder, Lane, Lock, Mode, Outcome, Plan, Refusal, Renewal,
    Ticket, Token, TokenCheck, encoding, queue,
};

/// Makes the caller's hold shared, whoever is queued, and answers with its token, which stays.
pub fn to_shared(lock: &impl Lock, caller: &Holder, token: TokenCheck) -> Decision<Option<Token>> {
    pause::refuse(lock.clock())?;
    let hold = renewable_hold(lock, caller, token)?;
    if hold.lane == Lane::Shared {
        return Ok(renewed(lock, hold));
    }
    if hold.job.is_some() || hold.path.is_some() {
        return Err(Refusal::NotConvertible.into());
    }
    wait_if_guarded(lock, &hold)?;
    let new = Entry {
        lane: Lane::Shared,
        place: encoding::place(Lane::Shared, hold.token),
        max_sharers: max_sharers(lock).saturating_add(1),
        ..restamped(lock.clock(), &hold, None)
    };
    let token = hold.token;
    let outcome = Outcome::Renewed(Renewal::Rewrite);
    let changes = vec![Change::amend(hold, new)];
    Ok(Plan::new(Some(token), outcome, changes))
}

/// Makes the caller's hold exclusive, ahead of the queue, and answers with its new token. A call
/// that has been waiting brings its `ticket`.
pub fn to_exclusive(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
    ticket: Option<Ticket>,
) -> Decision<Option<Token>> {
    let clock = lock.clock();
    pause::refuse(clock)?;
    let hold = renewable_hold(lock, caller, token)?;
    if hold.lane == Lane::Exclusive {
        return Ok(renewed(lock, hold));
    }
    let applicant = Applicant {
        holder: caller,
        mode: Mode::Exclusive,
        ticket: ticket.or(Some(queue::conversion_ticket(clock))),
    };
    let admission = admit_conversion(lock, applicant, hold.lease)?;
    wait_if_guarded(lock, &hold)?;
    let terms = Terms {
        keeper: restamped(clock, &hold, None).keeper,
        ..Terms::exclusive(caller.clone(), None, hold.lease)
    };
    let hold_count = hold.hold_count;
    let mut plan = grant::grant(lock, &terms, admission, Some(hold));
    plan.stake_mut()
        .into_iter()
        .for_each(|new| new.hold_count = hold_count);
    Ok(plan)
}

/// [`acquire::clear`], after [`to_exclusive`] has answered [`crate::Stop::TooManyRows`].
pub fn clear(lock: &impl Lock, caller: &Holder, mut rows: Vec<Entry>) -> Decision<()> {
    let hold = renewable_hold(lock, caller, TokenCheck::Unchecked)?;
    rows.retain(|row| row.id != hold.id);
    let terms = Terms::exclusive(caller.clone(), None, hold.lease);
    acquire::clear(lock, &terms, rows)
}

/// Starts the lease of the caller's hold again, after a wait that ended without a conversion. While
/// the call was first in the queue, no newcomer could take that hold over.
pub fn keep_hold(lock: &impl Lock, caller: &Holder, token: TokenCheck) -> Plan<()> {
    match renewable_hold(lock, caller, token) {
        Ok(hold) => renewed(lock, hold).map(drop),
        Err(_) => Plan::answer(()),
    }
}

fn renewed(lock: &impl Lock, hold: Entry) -> Plan<Option<Token>> {
    let token = hold.token;
    let new = restamped(lock.clock(), &hold, None);
    if hold.is_finished() {
        return Plan::answer(Some(token));
    }
    renewal(lock.clock(), hold, new).map(|_| Some(token))
}
