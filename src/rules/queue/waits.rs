//! Which acquisitions have to wait, and for how long.
//!
//! One acquisition is one wait, through any number of calls. If the caller has a request, the wait
//! is the request's, without the time since it expired. Otherwise it is the blocked call's.

use crate::liveness::expiry::Lease;
use crate::time::Micros;
use crate::{Change, Entry, Lock, Outcome, Plan};

/// What a plan does to a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Begun,
    /// After this long.
    Granted(Micros),
    GivenUp(Micros),
}

/// Marks the request that the plan writes as one that waits, if the caller `is_blocked`.
pub fn mark<T>(mut plan: Plan<T>, is_blocked: impl FnOnce() -> bool) -> Plan<T> {
    let request = plan.stake_mut().filter(|new| new.is_request());
    if let Some(request) = request.filter(|new| new.waited.is_none()) {
        request.waited = is_blocked().then_some(0);
    }
    plan
}

/// Finds the plan's step, and notes the time waited in a hold that it grants. The call has been
/// blocked for `blocked_for` with no request, and for `awaited_for` with one.
pub fn step<T>(
    lock: &impl Lock,
    plan: &mut Plan<T>,
    blocked_for: Option<Micros>,
    awaited_for: Micros,
) -> Option<Step> {
    let is_waiting = |row: &&Entry| row.is_request() && row.waited.is_some();
    let start = |request: &Entry| (request.since).saturating_add(lapse(lock, request, awaited_for));
    let length = |request: &Entry| lock.clock().now.wall.saturating_sub(start(request)).max(0);
    match plan.outcome {
        Outcome::Enqueued => {
            let mut updates = plan.changes.iter().filter(|it| it.written().is_some());
            let old = updates.find_map(|change| change.removed().filter(is_waiting));
            let since = old.map(start);
            let new = plan.stake_mut().filter(|new| is_waiting(&&**new))?;
            new.since = new.since.max(since.unwrap_or(new.since));
            since.is_none().then_some(Step::Begun)
        }
        Outcome::Granted => {
            let mut updates = plan.changes.iter().filter(|it| it.written().is_some());
            let request = updates.find_map(|change| change.removed().filter(is_waiting));
            let waited = request.map(length).max(blocked_for)?;
            plan.stake_mut()?.waited = Some(waited);
            Some(Step::Granted(waited))
        }
        Outcome::Released | Outcome::Withdrawn => {
            let mut removed = plan.changes.iter().filter_map(Change::removed);
            removed.find(is_waiting).map(length).map(Step::GivenUp)
        }
        _ => None,
    }
}

/// For how long the request has been expired with no call waiting for it.
fn lapse(lock: &impl Lock, request: &Entry, awaited_for: Micros) -> Micros {
    let back = lock.clock().now.steady - awaited_for;
    match Lease::of_row(lock.clock(), request).until < back {
        true => (back.saturating_sub(Lease::with_heartbeats(lock, request).until)).max(0),
        false => 0,
    }
}
