//! Holds that nothing renews any more: one that an administrator has recalled, and a job's hold that
//! has lasted longer than its timeout. Either excludes others until it is released or has expired.
//!
//! A heartbeat does not read its node's holds. So such a hold has a *recall notice*, from the recall
//! or from the grant with a timeout, for exactly as long as it has its row.

use std::rc::Rc;

use crate::time::{Clock, Micros, SECOND, Stamp};
use crate::{Change, Entry, JobState, Kind, Lane, Lock};

/// When the timeout of a running job passes.
pub fn timeout(row: &Entry) -> Option<Stamp> {
    let job = (row.job.as_ref()).filter(|job| job.state == JobState::Running)?;
    job.timeout.map(|timeout| job.started.after(timeout))
}

/// Whether that is no later than `by`, on the steady clock.
pub fn has_timed_out(clock: &Clock, row: &Entry, by: Micros) -> bool {
    timeout(row).is_some_and(|at| clock.steady(at) <= by)
}

/// Whether this hold, or the hold of this recall notice, has been recalled or has timed out.
pub fn is_recalled(clock: &Clock, row: &Entry) -> bool {
    row.recall.is_some() || has_timed_out(clock, row, clock.now.steady)
}

/// Since when it is recalled, on the wall clock.
pub fn since(clock: &Clock, row: &Entry) -> Option<Micros> {
    let asked = row.recall.as_ref().map(|recall| recall.at);
    let timed_out = || timeout(row).map(|at| at.wall);
    asked.or_else(timed_out).filter(|_| is_recalled(clock, row))
}

/// Why it is recalled. None if it is not.
pub fn reason(clock: &Clock, row: &Entry) -> Option<Rc<str>> {
    if let Some(recall) = &row.recall {
        return Some((recall.reason.clone()).unwrap_or_else(|| "no reason was given".into()));
    }
    let timeout = row.job.as_ref()?.timeout?;
    let seconds = timeout as f64 / SECOND as f64;
    is_recalled(clock, row).then(|| format!("timed out after {seconds} s").into())
}

pub(crate) fn has_notice(row: &Entry) -> bool {
    row.is_hold() && (row.recall.is_some() || timeout(row).is_some())
}

/// The recall notice for a hold. `allowance` is how long the transaction that writes it may stall.
pub(crate) fn notice(lock: &impl Lock, hold: &Entry, allowance: Micros) -> Entry {
    Entry {
        kind: Kind::RecallNotice,
        lane: Lane::Loss,
        // The hold's token is the place of the notice that a takeover writes.
        place: lock.fresh_token(),
        holder: hold.holder.clone(),
        token: hold.token,
        lease: allowance,
        stamp: lock.clock().now,
        since: hold.since,
        job: hold.job.clone(),
        recall: hold.recall.clone(),
        ..Entry::default()
    }
}

/// The tuples of the hold's recall notice.
pub(crate) fn notices_of(lock: &impl Lock, hold: &Entry) -> impl Iterator<Item = Entry> {
    (lock.losses_of(&hold.holder.node))
        .filter(|row| row.kind == Kind::RecallNotice && row.token == hold.token)
}

/// Adds to a plan's changes the removal of the recall notice of each hold that they end. The engine
/// does this to every plan, so no rule that ends a hold needs to know of these notices.
#[inline]
pub fn drop_notices(lock: &impl Lock, changes: &mut Vec<Change>) {
    for position in 0..changes.len() {
        if changes[position].removed().is_some_and(has_notice) {
            drop_notice(lock, position, changes);
        }
    }
}

#[cold]
fn drop_notice(lock: &impl Lock, position: usize, changes: &mut Vec<Change>) {
    let change = changes[position].clone();
    let Some(hold) = change.removed() else { return };
    if (change.written()).is_some_and(|new| new.token == hold.token && has_notice(new)) {
        return;
    }
    for notice in notices_of(lock, hold).filter(Entry::is_settled) {
        if (changes.iter().filter_map(Change::removed)).all(|old| old.id != notice.id) {
            changes.push(match change {
                Change::Discard(_) => Change::Discard(notice),
                _ => Change::Delete(notice),
            });
        }
    }
}
