//! Asking for a lock, whether or not the caller has it already.

use crate::leases::renew::{renewal, restamped};
use crate::leases::stakes::Stakes;
use crate::leases::terms::{IfHeld, Terms};
use crate::leases::{grant, marker};
use crate::liveness::{self, Liveness, blocking, recall};
use crate::queue::admission::{Admission, admit};
use crate::time::Clock;
use crate::{
    Applicant, Change, Decision, Entry, Holder, Lock, Obstacle, Outcome, Plan, Refusal, Renewal,
    Stop, Ticket, Token, WaitFor, queue,
};

/// Whether this settled exclusive hold is reason enough to refuse the caller's try, with no look at
/// any other row.
pub fn is_plainly_taken(clock: &Clock, hold: &Entry, caller: &Holder) -> bool {
    hold.holder != *caller && liveness::is_live_by_row(clock, hold)
}

/// Answers with the token of the caller's hold, or with none if the caller is refused because it
/// has the lock already. A call that has been waiting in the queue brings its `ticket`.
pub fn acquire(lock: &impl Lock, terms: &Terms, ticket: Option<Ticket>) -> Decision<Option<Token>> {
    Ok(match consider(lock, terms, ticket)? {
        Verdict::AlreadyHeld(plan) => plan,
        Verdict::Admitted(admission, request) => {
            grant::grant(lock, terms, admission, request.map(|row| *row))
        }
    })
}

/// Whether [`acquire`] would give the caller the lock. The plan changes nothing.
pub fn rehearse(lock: &impl Lock, terms: &Terms) -> Decision<bool> {
    Ok(Plan::answer(match consider(lock, terms, None) {
        Ok(Verdict::AlreadyHeld(plan)) => plan.answer.is_some(),
        Ok(Verdict::Admitted(..)) | Err(Stop::TooManyRows(_) | Stop::ExpiredPaths(_)) => true,
        Err(stop) => return Err(stop),
    }))
}

/// Renews the caller's hold as [`acquire`] would, but grants no new one.
pub fn acquire_if_held(lock: &impl Lock, terms: &Terms) -> Decision<Option<Token>> {
    let hold = Stakes::of(lock, &terms.holder).once_settled(lock)?.hold;
    let clock = lock.clock();
    let hold =
        hold.filter(|hold| clock.quiet_until().is_none() && !recall::is_recalled(clock, hold));
    let decision = hold.and_then(|hold| reacquire(lock, terms, &hold));
    decision.unwrap_or_else(|| Ok(Plan::answer(None)))
}

/// Ends the expired stakes among `rows`, after [`acquire`] has answered [`Stop::TooManyRows`].
/// `rows` are at most [`crate::BATCH_ROWS`] rows of that lane, read through this `lock`.
pub fn clear(lock: &impl Lock, terms: &Terms, rows: Vec<Entry>) -> Decision<()> {
    let request = Stakes::of(lock, &terms.holder).request;
    let lease = terms.lease_after(request.as_ref());
    let mut changes = Vec::new();
    for row in rows {
        let is_own_request = request.as_ref().is_some_and(|own| own.id == row.id);
        if !row.is_settled() || is_own_request || queue::is_awaited(lock, &row) {
            continue;
        }
        let is_taken_over = match liveness::of(lock, &row) {
            Liveness::Live(_) | Liveness::Undecided(_) => continue,
            Liveness::Expired => row.is_hold(),
            Liveness::Gone => false,
        };
        if row.is_hold() && lock.is_guarded(row.token) {
            let mode = terms.mode;
            let ticket = request.map(|own| own.place);
            return Err(Obstacle::guarded_commit(WaitFor::Grant { mode, ticket }).into());
        }
        if is_taken_over {
            let spare_row = grant::take_over(lock, &terms.holder, lease, row, &mut changes);
            changes.extend(spare_row.map(Change::Delete));
        } else {
            changes.push(Change::Discard(row));
        }
    }
    marker::keep_lock_in_existence(lock, &mut changes);
    Ok(Plan::new((), Outcome::Cleared, changes))
}

pub(crate) enum Verdict {
    AlreadyHeld(Plan<Option<Token>>),
    /// No live rival conflicts. The caller's request, if it has one, is to become the hold.
    Admitted(Admission, Option<Box<Entry>>),
}

pub(crate) fn consider(
    lock: &impl Lock,
    terms: &Terms,
    ticket: Option<Ticket>,
) -> Result<Verdict, Stop> {
    let stakes = Stakes::of(lock, &terms.holder);
    let request = stakes.request.as_ref();
    let request = request.filter(|request| request.lane == terms.mode.queue_lane());
    let applicant = Applicant {
        holder: &terms.holder,
        mode: terms.mode,
        ticket: request.map(|row| row.place).into_iter().chain(ticket).min(),
    };

    if let Some(end) = lock.clock().quiet_until() {
        // A holder does not queue for its own lock.
        let wait_for = (stakes.hold).map_or(applicant.wait_for_grant(), |_| WaitFor::AnyChange);
        return Err(Obstacle::until(end, wait_for).into());
    }
    if !stakes.unsettled.is_empty() {
        // A job refuses its own holder too, so the holder's other transaction is just a rival.
        let is_job = terms.job.is_some() || stakes.unsettled.iter().any(|own| own.job.is_some());
        let wait_for = if is_job || stakes.is_being_taken {
            applicant.wait_for_grant()
        } else {
            WaitFor::Transaction
        };
        return Err(blocking::obstacle(lock, &stakes.unsettled, wait_for).into());
    }
    // A recalled hold is a rival to its own holder too.
    let hold = (stakes.hold.as_ref())
        .filter(|hold| terms.if_held == IfHeld::Refuse || !recall::is_recalled(lock.clock(), hold));
    if let Some(decision) = hold.and_then(|hold| reacquire(lock, terms, hold)) {
        return decision.map(Verdict::AlreadyHeld);
    }
    let lease = terms.lease_after(stakes.request.as_ref());
    let admission = admit(lock, applicant, lease)?;
    Ok(Verdict::Admitted(admission, stakes.request.map(Box::new)))
}

/// Decides for a caller that has `hold` already. There is no decision if that hold has expired and
/// cannot be renewed on these terms: the caller then applies like anyone else.
pub(crate) fn reacquire(
    lock: &impl Lock,
    terms: &Terms,
    hold: &Entry,
) -> Option<Decision<Option<Token>>> {
    let is_refused = terms.if_held == IfHeld::Refuse || hold.job.is_some();
    let is_other_mode = hold.lane != terms.mode.hold_lane();
    let is_lighter = hold.weight() < terms.mode.weight();
    let is_recalled = recall::is_recalled(lock.clock(), hold);
    if is_refused || is_other_mode || is_lighter || is_recalled {
        return match liveness::of(lock, hold) {
            Liveness::Expired => None,
            _ if is_recalled && !is_refused => Some(Err(Refusal::Recalled.into())),
            _ if is_other_mode && terms.job.is_none() => Some(Err(Refusal::OtherMode.into())),
            _ if !is_refused => Some(Err(Refusal::LighterHold(hold.weight()).into())),
            _ => Some(Ok(Plan::new(None, Outcome::Refused, Vec::new()))),
        };
    }
    Some(match terms.if_held {
        IfHeld::Replace => grant::replace(lock, terms, hold),
        _ => renew_or_reenter(lock.clock(), terms, hold),
    })
}

fn renew_or_reenter(clock: &Clock, terms: &Terms, hold: &Entry) -> Decision<Option<Token>> {
    let mut new = restamped(clock, hold, terms.lease);
    new.keeper = terms.keeper.or(new.keeper);
    new.permits = terms.mode.permits().or(new.permits);
    if terms.if_held == IfHeld::Reenter {
        new.hold_count = hold
            .hold_count
            .checked_add(1)
            .ok_or(Refusal::TooManyReentries)?;
        // The code that entered first still counts on its own lease.
        new.lease = new.lease.max(hold.lease);
    }
    let mut plan = renewal(clock, hold.clone(), new).map(|_| Some(hold.token));
    if terms.has_annotations {
        plan.outcome = Outcome::Renewed(Renewal::Rewrite);
    }
    Ok(plan)
}
