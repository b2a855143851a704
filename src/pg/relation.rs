//! An open table, index or sequence of the extension's.

use std::cell::Cell;

use pgrx::pg_sys::{self, LOCKMODE};

use super::catalog::{self, Definition};
use super::scope::Scope;
use super::table_lock::{TableLock, Wait};

/// An open relation, which is locked and has been checked against its definition.
pub(super) struct Relation {
    raw: pg_sys::Relation,
    pub definition: &'static Definition,
    /// The mode to unlock on closing. `NoLock` keeps the lock until the transaction ends.
    unlocks: Cell<LOCKMODE>,
    scope: Scope,
}

impl Relation {
    /// `kind` is the `relkind` that the caller is going to treat it as.
    pub fn open(definition: &'static Definition, kind: u8, mode: u32, wait: Wait) -> Self {
        let mode = mode as LOCKMODE;
        loop {
            let began = catalog::generation();
            let oid = definition.oid();
            TableLock { oid, mode }.take(wait);
            // SAFETY: any OID may be tried once it is locked.
            let raw = unsafe { pg_sys::try_relation_open(oid, pg_sys::NoLock as LOCKMODE) };
            if raw.is_null() {
                // SAFETY: it has just been locked in this mode.
                unsafe { pg_sys::UnlockRelationOid(oid, mode) };
                catalog::next_generation();
                continue;
            }
            let relation = Self {
                raw,
                definition,
                unlocks: Cell::new(mode),
                scope: Scope::current(),
            };
            // If the catalog changed during the wait, the name may now be another relation's.
            if catalog::generation() == began {
                relation.check();
                // SAFETY: the relation is open.
                assert_eq!(unsafe { (*(*raw).rd_rel).relkind } as u8, kind);
                return relation;
            }
        }
    }

    /// Raises an error unless the relation is still as defined. Its indexes can change while it is open.
    pub fn check(&self) {
        // SAFETY: the relation is open.
        unsafe { self.definition.check(self.raw()) };
    }

    pub fn is_available(definition: &'static Definition, mode: u32) -> bool {
        let (oid, mode) = (definition.oid(), mode as LOCKMODE);
        let acquired = TableLock { oid, mode }.try_acquire();
        // SAFETY: it has just been locked in this mode.
        (acquired.map(|_| unsafe { pg_sys::UnlockRelationOid(oid, mode) })).is_some()
    }

    /// The server's descriptor, which is valid for as long as this value is borrowed.
    pub fn raw(&self) -> pg_sys::Relation {
        self.scope.assert_current();
        self.raw
    }

    pub fn shape(&self) -> pg_sys::TupleDesc {
        // SAFETY: the relation is open.
        unsafe { (*self.raw()).rd_att }
    }

    /// Keeps the lock until the transaction ends, as a write must.
    pub fn keep_lock(&self) {
        self.unlocks.set(pg_sys::NoLock as LOCKMODE);
    }

    /// The number of the file that has its rows. Rewriting the relation changes that.
    pub fn file_number(&self) -> u32 {
        // SAFETY: the relation is open.
        unsafe { (*(*self.raw()).rd_rel).relfilenode }.to_u32()
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        // SAFETY: it is open, and whatever reads it borrows it.
        (self.scope).release(|| unsafe { pg_sys::relation_close(self.raw, self.unlocks.get()) });
    }
}
