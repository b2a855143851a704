//! An administrator ending other holders' stakes.
//!
//! `allowance` is how long the administrator's open transaction may stall before it is evicted.

use crate::leases::marker;
use crate::leases::release::{is_job_record, wait_if_guarded};
use crate::liveness::{blocking, has_lost_keeper, loss};
use crate::time::Micros;
use crate::{
    BATCH_ROWS, Change, Decision, Entry, Event, Holder, Lane, Lock, Outcome, Plan, Stop, TokenCheck,
};

/// Ends the holds that match `node` and `token`, and answers how many they were.
pub fn force_unlock(
    lock: &impl Lock,
    node: Option<&str>,
    token: TokenCheck,
    allowance: Micros,
) -> Decision<i64> {
    let holds = (lock.lanes(Lane::HOLDS)).filter(|row| matches(row, node, token));
    Ok(end_all(lock, to_end(lock, holds)?, allowance))
}

/// Ends the stake of `holder`, who is of another role than the administrator, unless it is the
/// record of a job. Answers how many holds that was.
pub fn force_out(lock: &impl Lock, holder: &Holder, allowance: Micros) -> Decision<i64> {
    let stakes = lock.stakes_of(holder).into_iter();
    let stakes = stakes.filter(|stake| stake.holder == *holder && !is_job_record(stake));
    Ok(end_all(lock, to_end(lock, stakes)?, allowance))
}

/// Ends the matching holds among `rows`, after [`force_unlock`] has answered
/// [`Stop::TooManyRows`], and answers how many they were. `rows` are at most [`BATCH_ROWS`] rows of
/// that lane, read through this `lock`.
pub fn clear(
    lock: &impl Lock,
    node: Option<&str>,
    token: TokenCheck,
    allowance: Micros,
    rows: Vec<Entry>,
) -> Decision<i64> {
    let holds = rows.into_iter().filter(|row| matches(row, node, token));
    let holds = to_end(lock, holds)?;
    let mut plan = announce(lock, &holds, allowance);
    plan.changes.extend(holds.into_iter().map(Change::Delete));
    marker::keep_lock_in_existence(lock, &mut plan.changes);
    Ok(plan)
}

pub(super) fn matches(row: &Entry, node: Option<&str>, token: TokenCheck) -> bool {
    row.is_hold() && node.is_none_or(|node| *row.holder.node == *node) && token.admits(row.token)
}

/// Those of the stakes that have not ended already, once all of them may be ended.
fn to_end(lock: &impl Lock, stakes: impl Iterator<Item = Entry>) -> Result<Vec<Entry>, Stop> {
    let mut found = Vec::new();
    for stake in stakes {
        blocking::wait_if_changing(lock, &stake)?;
        if has_lost_keeper(lock, &stake) {
            continue;
        }
        if found.len() == BATCH_ROWS {
            return Err(Stop::TooManyRows(stake.lane));
        }
        found.push(stake);
    }
    (found.iter()).try_for_each(|stake| wait_if_guarded(lock, stake))?;
    Ok(found)
}

/// A plan with the notices and the events for these stakes, which counts the holds among them.
fn announce(lock: &impl Lock, stakes: &[Entry], allowance: Micros) -> Plan<i64> {
    let mut plan = Plan::new(0, Outcome::Forced, Vec::new());
    for stake in stakes {
        let notice = loss::notice(stake, lock.clock().now, allowance);
        plan.changes.push(Change::Insert(notice));
        if stake.is_hold() {
            (plan.changes).push(Change::Log(Event::ForceUnlock, stake.clone()));
            plan.answer += 1;
        }
    }
    plan
}

fn end_all(lock: &impl Lock, mut stakes: Vec<Entry>, allowance: Micros) -> Plan<i64> {
    let mut plan = announce(lock, &stakes, allowance);
    // The last of several stakes becomes a marker, since the others may be all the lock's rows.
    let last = match stakes.pop() {
        Some(only) if stakes.is_empty() => Some(marker::remove_stake(lock, only)),
        last => last.map(|last| marker::replace_stake(lock, last)),
    };
    (plan.changes).extend(stakes.into_iter().map(Change::Delete).chain(last));
    plan
}
