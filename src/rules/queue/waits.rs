//! Which acquisitions have to wait, and for how long.
//!
//! One acquisition is one wait, through any number of calls. If the caller has a request, the wait
//! is the request's. Otherwise it is the blocked call's.

use crate::time::Micros;
use crate::{Change, Entry, Outcome, Plan};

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

/// Finds the plan's step, and notes the time waited in a hold that it grants. `now` is the wall
/// clock, and `blocked_for` is how long the call has been waiting with no request.
pub fn step<T>(plan: &mut Plan<T>, now: Micros, blocked_for: Option<Micros>) -> Option<Step> {
    let is_waiting = |row: &&Entry| row.is_request() && row.waited.is_some();
    let length = |request: &Entry| now.saturating_sub(request.since).max(0);
    match plan.outcome {
        Outcome::Enqueued => {
            let waits = |row: Option<&Entry>| row.filter(is_waiting).is_some();
            let begins = |change: &Change| waits(change.written()) && !waits(change.removed());
            plan.changes.iter().any(begins).then_some(Step::Begun)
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
