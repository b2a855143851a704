//! Emptying the table, for test suites. Unlike a forced unlock this leaves no notice, event or
//! marker. Nothing is discarded in place, so a rollback brings every row back as it was.

use crate::leases::release::wait_if_guarded;
use crate::liveness::blocking;
use crate::{BATCH_ROWS, Change, Decision, Entry, Lane, Lock, Outcome, Plan, Stop, WaitFor};

/// Deletes the lock's rows, except for its intents, each of which goes after its path's stake.
pub fn remove_lock(lock: &impl Lock) -> Decision<()> {
    let is_own = |lane: &Lane| *lane != Lane::Heartbeat && !Lane::INTENTS.contains(lane);
    let lanes = Lane::ALL.into_iter().filter(is_own);
    let rows = Vec::from_iter(lock.lanes(lanes).take(BATCH_ROWS + 1));
    if rows.len() > BATCH_ROWS {
        return Err(Stop::TooManyRows(rows[0].lane));
    }
    clear(lock, rows)
}

/// Deletes these rows: a node's heartbeats, or a batch after [`Stop::TooManyRows`].
pub fn clear(lock: &impl Lock, rows: Vec<Entry>) -> Decision<()> {
    if !rows.iter().all(Entry::is_settled) {
        return Err(blocking::obstacle(lock, &rows, WaitFor::Transaction).into());
    }
    (rows.iter()).try_for_each(|row| wait_if_guarded(lock, row))?;
    let changes = rows.into_iter().map(Change::Delete).collect();
    Ok(Plan::new((), Outcome::Forced, changes))
}
