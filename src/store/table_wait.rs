//! Waiting for one of the tables while a maintenance command has it locked, or wants to.
//!
//! The server queues every new call behind a command such as `VACUUM FULL`, even while that command
//! is itself only queued, behind an open transaction or a dump. All locks would then be stuck for
//! as long as that transaction lasts. So a blocked call clears the way: it evicts a frozen client,
//! and failing that it cancels the queued command, as the server does with autovacuum.

use beehive_rules::describe::Quoted;
use beehive_rules::time::MILLISECOND;
use beehive_rules::{Micros, Pid};

use super::events::Eviction;
use crate::board;
use crate::error::Error;
use crate::pg::process::Process;
use crate::pg::table_lock::{Acquired, TableLock};
use crate::pg::{backend, report, server_setting, time, transaction};
use crate::{identity, settings};

/// The longest pause between two looks at the queue.
const LONGEST_PAUSE: Micros = 50 * MILLISECOND;

#[cold]
pub(super) fn wait(lock: &TableLock) -> Acquired {
    // The server lets a backend that already has a lock on the table pass the queue.
    if backend::is_standby()
        || lock
            .contention()
            .holders
            .contains(&Process::current().pid())
    {
        return lock.acquire();
    }
    let mut evictions = Vec::new();
    let acquired = {
        let _outage = board::get().begin_outage();
        clear_the_way(lock, &mut evictions)
    };
    let is_writable = !transaction::is_read_only() && !backend::is_in_parallel_query();
    for eviction in evictions {
        eviction.record(&identity::this_connection(), is_writable);
    }
    acquired
}

fn clear_the_way(lock: &TableLock, evictions: &mut Vec<Eviction>) -> Acquired {
    let began = time::monotonic();
    let timeout = server_setting::lock_timeout_from(began);
    let (mut cancel_at, mut pause) = (began + server_setting::deadlock_timeout(), MILLISECOND);
    loop {
        let contention = lock.contention();
        if contention.queued_ahead.is_empty() {
            // The command is running. Only in the server's queue can a deadlock with it be found.
            return lock.acquire();
        }
        let now = time::monotonic();
        if evict_frozen(&contention.holders, evictions) {
            cancel_at = now + server_setting::deadlock_timeout();
        } else if now >= cancel_at {
            (contention.queued_ahead.into_iter()).for_each(cancel);
            cancel_at = now + server_setting::deadlock_timeout();
        }
        if now >= timeout {
            Error::LockTimeout(None).raise();
        }
        backend::sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
        if let Some(acquired) = lock.try_acquire() {
            return acquired;
        }
    }
}

/// Answers whether it evicted any of these backends.
fn evict_frozen(holders: &[Pid], evictions: &mut Vec<Eviction>) -> bool {
    let before = evictions.len();
    for write in board::get().open_writes() {
        if settings::EVICT_STALLED.is_on()
            && holders.contains(&write.pid)
            && let board::Eviction::Done(stall) = board::get().evict_writer(&write)
        {
            evictions.push(Eviction {
                pid: write.pid,
                name: write.name,
                node: write.node,
                thread: "".into(),
                token: None,
                stall,
                allowance: write.lease,
            });
        }
    }
    evictions.len() > before
}

fn cancel(pid: Pid) {
    let Some(process) = Process::with_pid(pid) else {
        return;
    };
    report::log(format!(
        "beehive is canceling the command of process {pid}, which blocks the calls of node {} \
         while it waits for one of beehive's tables. Run it again when no long transaction or \
         dump is using that table",
        Quoted(&identity::this_connection().node),
    ));
    process.cancel();
}
