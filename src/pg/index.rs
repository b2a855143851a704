//! Keeping a table's indexes up to date.

use pgrx::pg_sys::{self, ItemPointerData, LOCKMODE};

use super::columns::Datums;
use super::memory::{Arena, temporarily};
use super::relation::Relation;
use super::scope::Scope;
use super::table_lock::{TableLock, Wait};

/// All the indexes of a table, open for inserts.
pub(super) struct MaintainedIndexes {
    all: Vec<(pg_sys::Relation, *mut pg_sys::IndexInfo)>,
    scope: Scope,
    /// The memory context that has each `IndexInfo`.
    _arena: Arena,
}

/// The OIDs of the table's indexes.
///
/// # Safety
/// `table` is open.
pub(super) unsafe fn indexes_of(table: pg_sys::Relation) -> Vec<pg_sys::Oid> {
    // SAFETY: as the caller promises. The list holds OIDs, and its length says how many.
    temporarily(|| unsafe {
        let list = pg_sys::RelationGetIndexList(table).as_ref();
        let cells = list.map(|it| std::slice::from_raw_parts(it.elements, it.length as usize));
        Vec::from_iter(cells.unwrap_or_default().iter().map(|cell| cell.oid_value))
    })
}

impl MaintainedIndexes {
    pub fn open(table: &Relation, wait: Wait) -> Self {
        // SAFETY: the relation is open.
        let oids = unsafe { indexes_of(table.raw()) };
        // `CREATE INDEX CONCURRENTLY` may have added one since the table was opened.
        table.check();
        let arena = Arena::new();
        let open = |oid| {
            let mode = pg_sys::RowExclusiveLock as LOCKMODE;
            TableLock { oid, mode }.take(wait);
            // SAFETY: the OID is an index's, which the lock on its table keeps in being.
            arena.enter(|| unsafe {
                let index = pg_sys::index_open(oid, pg_sys::NoLock as LOCKMODE);
                (index, pg_sys::BuildIndexInfo(index))
            })
        };
        Self {
            all: oids.into_iter().map(open).collect(),
            scope: Scope::current(),
            _arena: arena,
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
        // SAFETY: each index is open, and has been checked to be a B-tree on plain columns.
        unsafe {
            for &(index, info) in self.all.iter().filter(|it| (*it.1).ii_ReadyForInserts) {
                for key in 0..(*info).ii_NumIndexAttrs as usize {
                    let column = (*info).ii_IndexAttrNumbers[key] as usize - 1;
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
                    info,
                );
            }
        }
    }
}

impl Drop for MaintainedIndexes {
    fn drop(&mut self) {
        let keeps_lock = pg_sys::NoLock as LOCKMODE;
        // SAFETY: each is open.
        self.scope.release(|| unsafe {
            for &(index, _info) in &self.all {
                #[cfg(not(any(feature = "pg15", feature = "pg16")))]
                pg_sys::index_insert_cleanup(index, _info);
                pg_sys::index_close(index, keeps_lock);
            }
        });
    }
}
