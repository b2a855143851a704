//! An open table, index or sequence of the extension's.

use std::cell::Cell;

use beehive_rules::Uncommitted;
use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, HeapTupleData, LOCKMODE};

use super::catalog::{self, Definition};
use super::columns::Datums;
use super::row::{Row, id_of};
use super::scope::Scope;
use super::table_lock::{LockWait, TableLock};
use super::{replication, shape};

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
    pub fn open(definition: &'static Definition, kind: u8, mode: u32, wait: LockWait) -> Self {
        let mode = mode as LOCKMODE;
        loop {
            let began = catalog::generation();
            let oid = definition.oid();
            let lock = TableLock { oid, mode };
            let acquired = lock.take(wait);
            // SAFETY: any OID may be tried once it is locked.
            let raw = unsafe { pg_sys::try_relation_open(oid, pg_sys::NoLock as LOCKMODE) };
            if raw.is_null() {
                lock.release(acquired);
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
                assert_eq!(relation.class().relkind as u8, kind);
                return relation;
            }
        }
    }

    /// Raises an error unless the relation is still as defined. Its indexes can change while it is open.
    pub fn check(&self) {
        // SAFETY: the relation is open.
        let problem = || unsafe { shape::problem_with(self.definition, self.raw()) };
        self.definition.check(self.oid(), problem);
    }

    /// The server's descriptor, which is valid for as long as this value is borrowed.
    pub fn raw(&self) -> pg_sys::Relation {
        self.scope.assert_current();
        self.raw
    }

    /// A copy of one of the descriptor's fields. The server may rebuild the rest at any lock.
    fn field<T>(&self, read: impl FnOnce(&pg_sys::RelationData) -> T) -> T {
        // SAFETY: the relation is open, and no caller's `read` calls the server.
        read(unsafe { &*self.raw() })
    }

    pub fn oid(&self) -> pg_sys::Oid {
        self.field(|it| it.rd_id)
    }

    /// A copy of its row in `pg_class`.
    fn class(&self) -> pg_sys::FormData_pg_class {
        // SAFETY: an open relation has that row.
        self.field(|it| unsafe { *it.rd_rel })
    }

    pub fn shape(&self) -> PgTupleDesc<'_> {
        // SAFETY: the server replaces an open relation's descriptor only if its columns change.
        unsafe { PgTupleDesc::from_pg_unchecked(self.field(|it| it.rd_att)) }
    }

    /// # Safety
    /// `tuple` is of this table, and stays pinned for as long as the result is used.
    #[inline]
    pub unsafe fn row(
        &self,
        tuple: &mut HeapTupleData,
        uncommitted: Option<Uncommitted>,
    ) -> Row<'_> {
        let shape = self.field(|it| it.rd_att);
        // SAFETY: as the caller promises. The table has been checked to have these columns.
        unsafe {
            Row {
                id: id_of(tuple),
                uncommitted,
                columns: Datums::of_tuple(tuple, shape, self.definition.types),
            }
        }
    }

    /// The server's `RelationNeedsWAL`, for a permanent table.
    pub fn needs_wal(&self) -> bool {
        #[cfg(feature = "pg15")]
        let rewritten_in = self.field(|it| it.rd_firstRelfilenodeSubid);
        #[cfg(not(feature = "pg15"))]
        let rewritten_in = self.field(|it| it.rd_firstRelfilelocatorSubid);
        replication::wal_level() > pg_sys::WalLevel::WAL_LEVEL_MINIMAL
            || (self.field(|it| it.rd_createSubid) == 0 && rewritten_in == 0)
    }

    /// Keeps the lock until the transaction ends, as a write must.
    pub fn keep_lock(&self) {
        self.unlocks.set(pg_sys::NoLock as LOCKMODE);
    }

    /// The number of the file that has its rows. Rewriting the relation changes that.
    pub fn file_number(&self) -> u32 {
        self.class().relfilenode.to_u32()
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        // SAFETY: it is open, and whatever reads it borrows it.
        (self.scope).release(|| unsafe { pg_sys::relation_close(self.raw, self.unlocks.get()) });
    }
}
