//! Removing all that beehive has stored in this database, except the roles' access levels.

use std::rc::Rc;

use beehive_rules::leases::reset;
use beehive_rules::time::MILLISECOND;
use beehive_rules::{Flush, Holder, Lane, Lock, Micros, NameRange, Obstacle, WaitFor, Xid};

use super::wait::{Look, Wait};
use super::{Call, Patience, Rules, transaction};
use crate::board::{self, Target};
use crate::error::{Error, Result};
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
        let name = &glimpse.name;
        let remove = |lock: &StoredLock, _| reset::remove_lock(lock);
        let clear = |lock: &StoredLock, rows| reset::clear(lock, rows);
        let rules = Rules::new(&remove).clearing(&clear);
        let waited = call.decide_by(name, by, Patience::of(Some(wait)), rules)?;
        (waited.answer).map_err(|obstacle| Error::behind(name, obstacle.writer()))?;
        if glimpse.may_have(|row| row.lane == Lane::Heartbeat) {
            past_writers(call, name, by, wait, |call| {
                remove_heartbeats(call, name, by)
            })?;
        }
        rest = rest.after(name);
    }
    let mut last = Rc::from("");
    let job_after = |call: &Call, last: &str| call.job_runs().job_after(last);
    while let Some(job) = job_after(call, &last) {
        past_writers(call, &job, by, wait, |call| {
            call.with_history(&job, |history| {
                history.delete_all();
                history.writer()
            })
        })?;
        last = job;
    }
    transaction::note_write(Flush::Required);
    events::remove_all();
    Ok(())
}

/// Repeats `remove` until it names no open transaction that is in its way.
fn past_writers(
    call: &mut Call,
    name: &Rc<str>,
    by: &Holder,
    wait: Micros,
    remove: impl Fn(&Call) -> Option<Xid>,
) -> Result<()> {
    let mut writer = None;
    let waited =
        Wait::new(Target::Lock, name, by, Patience::of(Some(wait))).until(call, |call| {
            writer = remove(call);
            let soon = board::get().now().steady + LOOK_AGAIN;
            Ok(match writer {
                Some(_) => Look::Blocked(name, Obstacle::until(soon, WaitFor::AnyChange)),
                None => Look::Done(()),
            })
        })?;
    waited.answer.map_err(|_| Error::behind(name, writer))
}

fn remove_heartbeats(call: &Call, node: &str, by: &Holder) -> Option<Xid> {
    let lock = call.store().lock_heartbeats(node);
    let rows = lock.heartbeats_of(node);
    let writer = rows.iter().find_map(|row| Some(row.uncommitted?.xid));
    if let Ok(plan) = reset::clear(&lock, rows) {
        (call.apply(&lock, by, plan)).expect("deleting heartbeats takes no stake over");
    }
    writer
}
