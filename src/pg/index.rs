//! Keeping a table's indexes up to date.

use pgrx::pg_sys::{self, ItemPointerData, LOCKMODE};

use super::columns::Datums;
use super::relation::Relation;
use super::scope::Scope;
use super::shape::indexes_of;
use super::table_lock::{LockWait, TableLock};

/// All the indexes of a table, open for inserts.
pub(super) struct MaintainedIndexes {
    all: Vec<pg_sys::Relation>,
    scope: Scope,
}

impl MaintainedIndexes {
    pub fn open(table: &Relation, wait: LockWait) -> Self {
        // SAFETY: the relation is open.
        let oids = unsafe { indexes_of(table.raw()) };
        // `CREATE INDEX CONCURRENTLY` may have added one since the table was opened.
        table.check();
        let open = |oid: pg_sys::Oid| {
            TableLock::to_write(oid.to_u32()).take(wait);
            // SAFETY: the OID is an index's, which the lock on its table keeps in being.
            unsafe { pg_sys::index_open(oid, pg_sys::NoLock as LOCKMODE) }
        };
        Self {
            all: oids.into_iter().map(open).collect(),
            scope: Scope::current(),
        }
    }

    /// Enters a row, which meets the only condition that an index may have. Keys are unique by
    /// construction, and checking that could wait for another transaction.
    ///
    /// # Safety
    /// These are the indexes of `table`, which has just stored `row` at this address.
    pub unsafe fn enter(
        &self,
        table: &Relation,
        row: &Datums,
        mut address: ItemPointerData,
        is_update: bool,
    ) {
        const MOST_KEYS: usize = pg_sys::INDEX_MAX_KEYS as usize;
        let mut datums = [pg_sys::Datum::from(0); MOST_KEYS];
        let mut nulls = [true; MOST_KEYS];
        // A B-tree reads nothing from this, and filling it in would copy the index's condition.
        let mut info = pg_sys::IndexInfo::default();
        // SAFETY: each index is open, and has been checked to be a B-tree on plain columns.
        unsafe {
            for &index in &self.all {
                let form = &*(*index).rd_index;
                if !form.indisready {
                    continue;
                }
                let numbers = form.indkey.values.as_slice(form.indnatts as usize);
                for (key, number) in numbers.iter().enumerate() {
                    let column = *number as usize - 1;
                    datums[key] = row.datums[column];
                    nulls[key] = row.nulls[column];
                }
                pg_sys::index_insert(
                    index,
                    datums.as_mut_ptr(),
                    nulls.as_mut_ptr(),
                    &raw mut address,
                    table.raw(),
                    pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO,
                    is_update,
                    &raw mut info,
                );
            }
        }
    }
}

impl Drop for MaintainedIndexes {
    fn drop(&mut self) {
        let keeps_lock = pg_sys::NoLock as LOCKMODE;
        for &index in &self.all {
            // SAFETY: it is open.
            (self.scope).release(|| unsafe { pg_sys::index_close(index, keeps_lock) });
        }
    }
}
