//! The server's own lock on a table, an index or a sequence.

use std::collections::HashSet;

use beehive_rules::Pid;
use pgrx::pg_sys::{self, LOCKMODE, Oid};

use super::memory::temporarily;
use super::process;
use super::scope::Scope;

/// A lock that this backend needs, and could not get at once.
pub struct TableLock {
    pub(super) oid: Oid,
    pub(super) mode: LOCKMODE,
}

/// Proof that a [`TableLock`] has been acquired.
pub struct Acquired(Oid);

/// A lock that is released when this is dropped.
pub(super) struct Reservation(TableLock, Scope);

impl Reservation {
    /// The lock that a write to this relation needs, if that can be had at once.
    pub fn to_write(oid: Oid) -> Option<Self> {
        let lock = TableLock::to_write(oid.to_u32());
        lock.try_acquire().map(|_| Self(lock, Scope::current()))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.1.release(|| self.0.release(Acquired(self.0.oid)));
    }
}

/// How to wait for a lock that could not be had at once.
pub type LockWait = fn(&TableLock) -> Acquired;

/// The other backends that have, or are queued for, a lock on one relation.
#[derive(Default)]
pub struct Contention {
    /// Those that hold it in any mode.
    pub holders: Vec<Pid>,
    /// Those that hold it in a mode that conflicts with this backend's.
    pub running: Vec<Pid>,
    /// Those that are queued for such a mode.
    pub queued: Vec<Pid>,
}

/// Whether any of these backends waits, through any chain of the server's locks, for one that
/// `is_sought`.
pub fn waits_for(pids: &[Pid], is_sought: impl Fn(Pid) -> bool) -> bool {
    let mut seen = HashSet::new();
    let mut open = pids.to_vec();
    while let Some(pid) = open.pop() {
        let blockers = process::all_blocking(pid);
        if blockers.iter().any(|blocker| is_sought(*blocker)) {
            return true;
        }
        open.extend(blockers.into_iter().filter(|blocker| seen.insert(*blocker)));
    }
    false
}

impl TableLock {
    /// The lock that a write to the relation with this OID needs.
    pub fn to_write(table: u32) -> Self {
        Self {
            oid: table.into(),
            mode: pg_sys::RowExclusiveLock as LOCKMODE,
        }
    }

    pub fn table(&self) -> u32 {
        self.oid.to_u32()
    }

    /// Takes the lock, and reads the pending invalidations. `wait` runs only if that has to wait.
    pub(super) fn take(&self, wait: LockWait) -> Acquired {
        let acquired = self.try_acquire().unwrap_or_else(|| wait(self));
        assert!(acquired.0 == self.oid);
        acquired
    }

    pub(super) fn release(&self, acquired: Acquired) {
        assert!(acquired.0 == self.oid);
        // SAFETY: any OID may be unlocked. The server only warns if it is not locked in this mode.
        unsafe { pg_sys::UnlockRelationOid(self.oid, self.mode) };
    }

    pub fn try_acquire(&self) -> Option<Acquired> {
        // SAFETY: any OID may be locked.
        unsafe { pg_sys::ConditionalLockRelationOid(self.oid, self.mode) }
            .then_some(Acquired(self.oid))
    }

    /// Waits in the server's queue, like any statement.
    pub fn acquire(&self) -> Acquired {
        // SAFETY: any OID may be locked.
        unsafe { pg_sys::LockRelationOid(self.oid, self.mode) };
        Acquired(self.oid)
    }

    pub fn contention(&self) -> Contention {
        let mut contention = Contention::default();
        // SAFETY: the snapshot of the lock table has as many entries as it says, and lasts until
        // the arena is freed. Each mode in it is valid.
        temporarily(|| unsafe {
            let snapshot = &*pg_sys::GetLockStatusData();
            for lock in std::slice::from_raw_parts(snapshot.locks, snapshot.nelements as usize) {
                let tag = lock.locktag;
                if u32::from(tag.locktag_type) != pg_sys::LockTagType::LOCKTAG_RELATION
                    || tag.locktag_field1 != pg_sys::MyDatabaseId.to_u32()
                    || tag.locktag_field2 != self.oid.to_u32()
                {
                    continue;
                }
                if lock.holdMask != 0 {
                    contention.holders.push(lock.pid);
                }
                let conflicts = |mode| pg_sys::DoLockModesConflict(mode, self.mode);
                let mut modes = 1..=pg_sys::MaxLockMode as LOCKMODE;
                if modes.any(|mode| lock.holdMask & (1 << mode) != 0 && conflicts(mode)) {
                    contention.running.push(lock.pid);
                }
                let is_queued = lock.waitLockMode != pg_sys::NoLock as LOCKMODE;
                if is_queued && conflicts(lock.waitLockMode) {
                    contention.queued.push(lock.pid);
                }
            }
        });
        contention
    }
}
