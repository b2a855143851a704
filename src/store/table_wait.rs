//! Waiting for one of the tables while a maintenance command has it locked, or is queued for it.
//!
//! A call waits in the server's queue like any statement, and that wait is an outage. It stays out
//! of the queue, where it could do nothing, in two cases:
//!
//! - A client that has changed a lock is in the command's way. It may freeze, and the call then
//!   evicts it, as it would if it could read the rows.
//! - The call has the lock table or a view already, or its transaction has read this table and so
//!   has its indexes. A command that takes those in another order, as `DROP EXTENSION` and `REINDEX`
//!   do, would meet it in a deadlock, and the server might end the command.

use std::rc::Rc;
use std::sync::OnceLock;

use beehive_rules::time::MILLISECOND;
use beehive_rules::{Micros, Pid, Token};

use crate::board::{self, OpenWrite};
use crate::error::Error;
use crate::pg::process::Process;
use crate::pg::table::Access;
use crate::pg::table_lock::{self, Acquired, Contention, LockWait, TableLock};
use crate::pg::{backend, server_setting, time};
use crate::settings;

/// The longest sleep between two looks at the queue.
const LONGEST_NAP: Micros = 50 * MILLISECOND;

/// The termination of a backend that froze in a transaction which had changed this lock.
pub struct Eviction {
    pub pid: Pid,
    pub name: Rc<str>,
    pub node: Rc<str>,
    pub thread: Rc<str>,
    pub token: Option<Token>,
    pub stall: Micros,
    pub allowance: Micros,
}

static ON_EVICTION: OnceLock<fn(&Eviction)> = OnceLock::new();

/// Has `record` called for each eviction, once the call that made it has its table. Recording opens
/// another table, and so may wait here in turn.
pub fn on_eviction(record: fn(&Eviction)) {
    ON_EVICTION.get_or_init(|| record);
}

/// For a call that only reads, perhaps through a view. It never evicts, since it may lack the level
/// `user`.
pub(super) const READING: LockWait = wait::<false, true>;

/// For the first table that a call opens.
pub(super) fn first(access: Access) -> LockWait {
    match access {
        Access::Read => READING,
        _ => wait::<true, false>,
    }
}

/// For a table or a sequence that a call opens after the lock table.
pub(super) const fn later(access: Access) -> LockWait {
    match access {
        Access::Read => READING,
        _ => wait::<true, true>,
    }
}

#[cold]
fn wait<const EVICTS: bool, const GIVES_WAY: bool>(lock: &TableLock) -> Acquired {
    let (me, first) = (Process::current().pid(), lock.contention());
    let has_read = first.holders.contains(&me);
    // The server lets a backend pass a queued command that waits for it.
    let passes = || first.running.is_empty() && table_lock::waits_for(&first.queued, |it| it == me);
    if backend::is_standby() || (has_read && passes()) {
        return lock.acquire();
    }
    let mut evictions = Vec::new();
    let outage = board::get().begin_outage(lock.table());
    let began = time::monotonic();
    let acquired = loop {
        let contention = lock.contention();
        let writers = if EVICTS {
            writers_in_the_way(&contention)
        } else {
            Vec::new()
        };
        evictions.extend(writers.iter().filter_map(evict_if_frozen));
        let stays_out = if GIVES_WAY || has_read {
            give_way(&contention)
        } else {
            !writers.is_empty()
        };
        if !stays_out {
            break lock.acquire();
        }
        let now = time::monotonic();
        if now >= server_setting::lock_timeout_from(began) {
            Error::LockTimeout(None).raise();
        }
        backend::sleep((now - began).clamp(MILLISECOND, LONGEST_NAP));
        if let Some(acquired) = lock.try_acquire() {
            break acquired;
        }
    };
    drop(outage);
    if let Some(record) = ON_EVICTION.get() {
        evictions.iter().for_each(record);
    }
    acquired
}

/// The transactions that have changed a lock, and that a queued command waits for. One that waits
/// for a lock of the server's is left out: it may be waiting for this call, which only the server
/// can resolve.
fn writers_in_the_way(contention: &Contention) -> Vec<OpenWrite> {
    let mut writes = board::get().open_writes();
    writes.retain(|write| {
        settings::EVICT_STALLED.is_on()
            && contention.running.is_empty()
            && contention.holders.contains(&write.pid)
            && !table_lock::waits_for(&[write.pid], |_| true)
    });
    writes
}

fn evict_if_frozen(write: &OpenWrite) -> Option<Eviction> {
    let board::Eviction::Done(stall) = board::get().evict_writer(write) else {
        return None;
    };
    Some(Eviction {
        pid: write.pid,
        name: write.name.clone(),
        node: write.node.clone(),
        thread: "".into(),
        token: None,
        stall,
        allowance: write.lease,
    })
}

/// Fails if the command that has the table waits for a call that waits for a table. Answers false
/// if a queued command does, since the server then lets the call go ahead of that.
fn give_way(contention: &Contention) -> bool {
    let calls = board::get().calls_awaiting_tables();
    let is_call = |pid: Pid| calls.iter().any(|(call, _)| *call == pid);
    if table_lock::waits_for(&contention.running, is_call) {
        Error::MaintenanceDeadlock.raise();
    }
    !table_lock::waits_for(&contention.queued, is_call)
}

/// Fails if other calls are stuck behind a command that waits for this backend. For a call that
/// waits for one of beehive's locks: no lease runs out meanwhile, and no holder can unlock.
pub fn refuse_to_hold_up_maintenance() -> Result<(), Error> {
    let me = Process::current().pid();
    let calls = board::get().calls_awaiting_tables().into_iter();
    for table in std::collections::BTreeSet::from_iter(calls.map(|(_, table)| table)) {
        let Contention {
            running, queued, ..
        } = TableLock::to_write(table).contention();
        if table_lock::waits_for(&[running, queued].concat(), |pid| pid == me) {
            return Err(Error::MaintenanceDeadlock);
        }
    }
    Ok(())
}
