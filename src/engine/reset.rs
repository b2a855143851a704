//! Removing all that beehive has stored in this database, except the roles' access levels.

use std::rc::Rc;

use beehive_rules::leases::reset;
use beehive_rules::{Flush, Holder, Lane, Lock, Micros, NameRange, Xid};

use super::{Call, Patience, Rules, past_holds, transaction};
use crate::error::{Error, Result};
use crate::store::{StoredLock, events};

/// Fails if any one open transaction is in the way for longer than `wait`.
pub fn everything(call: &mut Call, by: &Holder, wait: Micros) -> Result<()> {
    let mut rest = NameRange::default();
    // One name at a time, since the table is closed for a wait.
    let first = |call: &Call, range: &NameRange| call.store().glimpses(range).next();
    while let Some(glimpse) = first(call, &rest) {
        let name = &glimpse.name;
        let remove = |lock: &StoredLock, _| reset::remove_lock(lock);
        let clear = |lock: &StoredLock, rows| reset::clear(lock, rows);
        let rules = Rules::new(&remove).clearing(&clear);
        let waited = call.decide_by(name, by, Patience::of(Some(wait)), rules)?;
        (waited.answer).map_err(|obstacle| Error::behind(name, obstacle.writer()))?;
        if glimpse.may_have(|row| row.lane == Lane::Heartbeat) {
            call.past_writers(name, by, wait, |call| remove_heartbeats(call, name, by))?;
        }
        rest = rest.after(name);
    }
    let mut last = Rc::from("");
    let job_after = |call: &Call, last: &str| call.job_tables().job_after(last);
    while let Some(job) = job_after(call, &last) {
        call.past_writers(&job, by, wait, |call| {
            call.with_history(&job, |history| {
                history.delete_all();
                history.writer().map_or(Ok(()), |it| Err(Some(it.xid)))
            })
        })?;
        last = job;
    }
    transaction::note_write(Flush::Required);
    events::remove_all();
    past_holds::remove_all();
    Ok(())
}

fn remove_heartbeats(call: &Call, node: &str, by: &Holder) -> Result<(), Option<Xid>> {
    let lock = call.store().lock_heartbeats(node);
    let rows = lock.heartbeats_of(node);
    let writer = rows.iter().find_map(|row| Some(row.uncommitted?.xid));
    if let Ok(plan) = reset::clear(&lock, rows) {
        (call.apply(&lock, by, plan)).expect("deleting heartbeats takes no stake over");
    }
    writer.map_or(Ok(()), |xid| Err(Some(xid)))
}
