//! What has become of the hold of an attempt that is recorded as running.

use super::{Attempt, History, Section};
use crate::leases::grant;
use crate::leases::release::wait_if_guarded;
use crate::liveness::expiry::Lease;
use crate::liveness::{self, Liveness, blocking};
use crate::time::Micros;
use crate::{
    BlockingTransaction, Change, Decision, Entry, Holder, Lane, Lock, Obstacle, Outcome, Plan,
    Token, WaitFor,
};

/// Whether an attempt's hold is live or has ended. Times are on the wall clock.
pub(super) enum Fate {
    Live { until: Micros },
    Ended { at: Micros },
}

fn tuples(lock: &impl Lock, token: Token) -> Vec<Entry> {
    let is_its = |row: &Entry| row.is_hold() && row.token == token;
    lock.lane(Lane::Exclusive).filter(is_its).collect()
}

/// Ends the attempt's hold if it has expired, as a takeover by `taker` would. Otherwise its holder
/// could still renew it, and go on working beside the next attempt.
pub(super) fn end_if_expired(
    lock: &impl Lock,
    token: Token,
    taker: &Holder,
    allowance: Micros,
) -> Decision<Fate> {
    let clock = lock.clock();
    let mut tuples = tuples(lock, token);
    if !tuples.iter().all(Entry::is_settled) {
        return Err(blocking::obstacle(lock, &tuples, WaitFor::AnyChange).into());
    }
    let Some(hold) = tuples.pop() else {
        return Ok(Plan::answer(Fate::Ended { at: clock.now.wall }));
    };
    match liveness::of(lock, &hold) {
        Liveness::Live(until) => {
            let until = clock.wall(until, hold.stamp);
            Ok(Plan::answer(Fate::Live { until }))
        }
        Liveness::Undecided(xid) => {
            let blocking = BlockingTransaction::acting_for(xid, &hold);
            Err(Obstacle::behind(blocking, WaitFor::AnyChange).into())
        }
        Liveness::Expired | Liveness::Gone => {
            wait_if_guarded(lock, &hold)?;
            let at = clock.wall(Lease::with_heartbeats(lock, &hold).until, hold.stamp);
            let mut changes = Vec::new();
            let row = grant::take_over(lock, taker, allowance, hold, &mut changes);
            changes.extend(row.map(Change::Delete));
            let at = at.min(clock.now.wall);
            Ok(Plan::new(Fate::Ended { at }, Outcome::Cleared, changes))
        }
    }
}

/// Looks at the tuples of the attempt's hold, and changes nothing.
fn examine<H: History, T: Default>(
    history: &H,
    attempt: &Attempt,
    look: impl Fn(&H::Lock<'_>, Vec<Entry>) -> T,
) -> T {
    let rule = |lock: &H::Lock<'_>| Ok(Plan::answer(look(lock, tuples(lock, attempt.token))));
    history.decide(&attempt.lock, rule).unwrap_or_default()
}

/// The open transaction that is granting, renewing or ending the attempt's hold.
pub(super) fn writer(history: &impl History, attempt: &Attempt) -> Option<BlockingTransaction> {
    examine(history, attempt, |lock, tuples| {
        blocking::changing(lock, &tuples)
    })
}

/// Whether the attempt's hold has ended, so that it can neither be renewed nor finished.
pub(super) fn has_lost_hold(history: &impl History, attempt: &Attempt) -> bool {
    examine(history, attempt, |_, tuples| tuples.is_empty())
}

/// Whether the attempt with this token, in this section and of the run `at` this moment, has no
/// outcome and no live hold. It stays so until `beehive_job_claim` records it as abandoned.
pub fn is_abandoned(history: &impl History, section: Section, at: Micros, token: Token) -> bool {
    let running = || {
        let records = history.records(section, at..=at);
        let mut attempts = records.filter_map(|record| record.running().cloned());
        attempts.find(|attempt| attempt.token == token)
    };
    let is_over = |attempt| {
        examine(history, &attempt, |lock, tuples| {
            let is_over = |hold| matches!(liveness::of(lock, hold), Liveness::Expired);
            tuples.iter().all(is_over)
        })
    };
    // On a standby, replay may finish the attempt between the first two reads.
    running().is_some_and(is_over) && running().is_some()
}
