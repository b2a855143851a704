//! The server's own lock on a table, an index or a sequence.

use beehive_rules::Pid;
use pgrx::pg_sys::{self, LOCKMODE, Oid};

use super::memory::temporarily;

/// A lock that this backend needs, and could not get at once.
pub struct TableLock {
    pub(super) oid: Oid,
    pub(super) mode: LOCKMODE,
}

/// Proof that a [`TableLock`] has been acquired.
pub struct Acquired(Oid);

/// How to wait for a lock that could not be had at once.
pub type Wait = fn(&TableLock) -> Acquired;

/// The other backends that have, or are queued for, a lock on one relation.
#[derive(Default)]
pub struct Contention {
    /// Those that hold it in any mode.
    pub holders: Vec<Pid>,
    /// Those that are queued for a mode that conflicts with this backend's.
    pub queued_ahead: Vec<Pid>,
}

impl TableLock {
    /// Takes the lock, and reads the pending invalidations. `wait` runs only if that has to wait.
    pub(super) fn take(&self, wait: Wait) {
        let Acquired(oid) = self.try_acquire().unwrap_or_else(|| wait(self));
        assert!(oid == self.oid);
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
                let is_queued = lock.waitLockMode != pg_sys::NoLock as LOCKMODE;
                if is_queued && pg_sys::DoLockModesConflict(lock.waitLockMode, self.mode) {
                    contention.queued_ahead.push(lock.pid);
                }
            }
        });
        contention
    }
}
