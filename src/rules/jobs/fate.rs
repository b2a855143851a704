//! What has become of the hold of an attempt that is recorded as running.

use super::{Attempt, History, Record, RecordState, Section};
use crate::leases::grant;
use crate::leases::release::wait_if_guarded;
use crate::liveness::expiry::Lease;
use crate::liveness::{self, Liveness, blocking, recall};
use crate::time::Micros;
use crate::{
    BlockingTransaction, Change, Decision, Entry, Holder, Lane, Lock, Obstacle, Outcome, Plan,
    Stop, Token, WaitFor,
};

pub(super) enum Fate {
    /// `until` is on the wall clock.
    Live { attempt: Attempt, until: Micros },
    /// The record as it should be by now.
    Over(Box<Record>),
}

/// What has become of a settled record of an open section. The caller has to write it if it is over.
pub(super) fn settle(
    history: &impl History,
    record: &Record,
    taker: &Holder,
    allowance: Micros,
) -> Result<Fate, Stop> {
    match record.running() {
        Some(attempt) => history.decide(&attempt.lock, |lock| {
            end_if_expired(lock, record, attempt, taker, allowance)
        }),
        None => Ok(Fate::Over(record.clone().into())),
    }
}

/// The record of an attempt whose `hold` has expired or is gone, with no word from its host.
fn abandoned(lock: &impl Lock, record: &Record, hold: Option<&Entry>) -> Record {
    let clock = lock.clock();
    let (at, has_timed_out) = match (hold, &record.attempt) {
        (Some(hold), _) => {
            let expiry = Lease::with_heartbeats(lock, hold).until;
            (
                clock.wall(expiry, hold.stamp),
                recall::has_timed_out(clock, hold, expiry),
            )
        }
        (None, attempt) => {
            // A release leaves a marker, and a takeover the next hold. Cleanup leaves nothing, but comes late.
            let successor = lock.lane(Lane::Exclusive).map(|row| row.stamp.wall).max();
            let at = successor.unwrap_or(attempt.as_ref().map_or(record.at, |it| it.started_at));
            let deadline = attempt.as_ref().and_then(|it| it.deadline);
            (at, deadline.is_some_and(|it| it <= at))
        }
    };
    record.ended(
        RecordState::Abandoned,
        at.min(clock.now.wall),
        has_timed_out,
        None,
    )
}

fn tuples(lock: &impl Lock, token: Token) -> Vec<Entry> {
    let is_its = |row: &Entry| row.is_hold() && row.token == token;
    lock.lane(Lane::Exclusive).filter(is_its).collect()
}

/// Ends the attempt's hold if it has expired, as a takeover by `taker` would. Otherwise its holder
/// could still renew it, and go on working beside the next attempt.
fn end_if_expired(
    lock: &impl Lock,
    record: &Record,
    attempt: &Attempt,
    taker: &Holder,
    allowance: Micros,
) -> Decision<Fate> {
    let clock = lock.clock();
    let mut tuples = tuples(lock, attempt.token);
    if !tuples.iter().all(Entry::is_settled) {
        return Err(blocking::obstacle(lock, &tuples, WaitFor::AnyChange).into());
    }
    let over = |hold| Fate::Over(abandoned(lock, record, hold).into());
    let Some(hold) = tuples.pop() else {
        return Ok(Plan::answer(over(None)));
    };
    match liveness::of(lock, &hold) {
        Liveness::Live(until) => {
            let until = clock.wall(until, hold.stamp);
            let attempt = attempt.clone();
            Ok(Plan::answer(Fate::Live { attempt, until }))
        }
        Liveness::Undecided(xid) => {
            let blocking = BlockingTransaction::acting_for(xid, &hold);
            Err(Obstacle::behind(blocking, WaitFor::AnyChange).into())
        }
        Liveness::Expired | Liveness::Gone => {
            wait_if_guarded(lock, &hold)?;
            let over = over(Some(&hold));
            let mut changes = Vec::new();
            let row = grant::take_over(lock, taker, allowance, hold.clone(), &mut changes);
            changes.extend(row.map(Change::Delete));
            Ok(Plan::new(over, Outcome::Cleared, changes))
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

/// The record as the next claim would leave it, if it is of an attempt that has no outcome and no
/// live hold. It changes nothing.
pub(super) fn as_it_stands(history: &impl History, record: &Record) -> Record {
    let over = record.running().and_then(|attempt| {
        let over = examine(history, attempt, |lock, tuples| {
            let is_over = |hold| matches!(liveness::of(lock, hold), Liveness::Expired);
            (tuples.iter().all(is_over)).then(|| abandoned(lock, record, tuples.first()))
        });
        // A commit, or replay on a standby, may have finished the attempt since `record` was read.
        over.filter(|_| {
            running(history, record.section, record.at, attempt.token)
                .next()
                .is_some()
        })
    });
    over.unwrap_or_else(|| record.clone())
}

/// The tuples that record the attempt with this token as running.
pub(super) fn running(
    history: &impl History,
    section: Section,
    at: Micros,
    token: Token,
) -> impl Iterator<Item = Record> {
    let is_its = move |record: &Record| record.running().is_some_and(|it| it.token == token);
    history.records(section, at..=at).filter(is_its)
}

/// The state of an attempt that a snapshot shows as running.
pub fn state_of(history: &impl History, section: Section, at: Micros, token: Token) -> RecordState {
    let record = running(history, section, at, token).next();
    record.map_or(RecordState::Running, |it| as_it_stands(history, &it).state)
}
