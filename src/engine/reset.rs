//! Removing all that beehive has stored in this database, except the roles' access levels.

use std::rc::Rc;

use beehive_rules::leases::reset;
use beehive_rules::time::MILLISECOND;
use beehive_rules::{Flush, Holder, Lane, Lock, Micros, NameRange, Obstacle, Stop};

use super::{Call, Patience, Rules, transaction};
use crate::error::{Error, Result};
use crate::pg::time;
use crate::store::{StoredLock, events};

/// How often to look at a heartbeat or a job's history that an open transaction is changing, since
/// that transaction's commit wakes nobody.
const LOOK_AGAIN: Micros = 10 * MILLISECOND;

/// Fails if any one open transaction is in the way for longer than `wait`.
pub fn everything(call: &mut Call, by: &Holder, wait: Micros) -> Result<()> {
    let mut rest = NameRange::default();
    // One name at a time, since the table is closed for a wait.
    let first = |call: &Call, range: &NameRange| call.store().glimpses(range).next();
    while let Some(glimpse) = first(call, &rest) {
        let (name, patience) = (&glimpse.name, Patience::of(Some(wait)));
        let behind = |obstacle: Obstacle| Error::behind(name, obstacle.writer());
        remove_lock(call, name, by, patience)?.map_err(behind)?;
        if glimpse.may_have(|row| row.lane == Lane::Heartbeat) {
            remove_heartbeats(call, name, by, patience).map_err(behind)?;
        }
        rest = rest.after(name);
    }
    remove_histories(call, wait)?;
    transaction::note_write(Flush::Required);
    events::remove_all();
    Ok(())
}

fn remove_lock(
    call: &mut Call,
    name: &str,
    by: &Holder,
    patience: Patience,
) -> Result<Result<(), Obstacle>> {
    let remove = |lock: &StoredLock, _| reset::remove_lock(lock);
    let clear = |lock: &StoredLock, rows| reset::clear(lock, rows);
    let rules = Rules::new(&remove).clearing(&clear);
    Ok(call.decide_by(name, by, patience, rules)?.answer)
}

fn remove_heartbeats(
    call: &mut Call,
    node: &str,
    by: &Holder,
    patience: Patience,
) -> Result<(), Obstacle> {
    loop {
        let lock = call.store().lock_heartbeats(node);
        match reset::clear(&lock, lock.heartbeats_of(node)) {
            Ok(plan) => {
                (call.apply(&lock, by, plan)).expect("deleting heartbeats takes no stake over");
                return Ok(());
            }
            Err(Stop::Blocked(open)) if time::monotonic() >= patience.deadline(open.wait_for) => {
                return Err(open);
            }
            Err(_) => drop(lock),
        }
        call.pause(LOOK_AGAIN);
    }
}

fn remove_histories(call: &mut Call, wait: Micros) -> Result<()> {
    let mut last = Rc::from("");
    let job_after = |call: &Call, last: &str| call.job_runs().job_after(last);
    while let Some(job) = job_after(call, &last) {
        let deadline = time::monotonic() + wait;
        while let Some(writer) = call.with_history(&job, |history| {
            history.delete_all();
            history.writer()
        }) {
            if time::monotonic() >= deadline {
                return Err(Error::behind(&job, Some(writer)));
            }
            call.pause(LOOK_AGAIN);
        }
        last = job;
    }
    Ok(())
}
