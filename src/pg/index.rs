//! Keeping a table's indexes up to date.

use pgrx::pg_sys::{self, ItemPointerData, LOCKMODE};

use super::columns::Datums;
use super::memory::temporarily;
use super::relation::Relation;
use super::scope::Scope;
use super::table_lock::{TableLock, Wait};
use super::{purge, text};

/// A B-tree that is open for inserts: one of beehive's, or a copy of one that is being built.
pub(super) struct MaintainedIndex {
    raw: pg_sys::Relation,
    columns: Vec<usize>,
    is_ready: bool,
    scope: Scope,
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

impl MaintainedIndex {
    pub fn all_of(table: &Relation, wait: Wait) -> Vec<Self> {
        // SAFETY: the relation is open.
        let oids = unsafe { indexes_of(table.raw()) }.into_iter();
        oids.map(|oid| Self::open(table, oid, wait)).collect()
    }

    fn open(table: &Relation, oid: pg_sys::Oid, wait: Wait) -> Self {
        let mode = pg_sys::RowExclusiveLock as LOCKMODE;
        TableLock { oid, mode }.take(wait);
        // SAFETY: the OID is an index's, which the lock on its table keeps in being.
        temporarily(|| unsafe {
            let raw = pg_sys::index_open(oid, pg_sys::NoLock as LOCKMODE);
            let info = &*pg_sys::BuildIndexInfo(raw);
            let numbers = info.ii_IndexAttrNumbers[..info.ii_NumIndexAttrs as usize].iter();
            let columns = Vec::from_iter(numbers.map(|number| (*number as usize).wrapping_sub(1)));
            if (*(*raw).rd_rel).relam != pg_sys::BTREE_AM_OID
                || !info.ii_Expressions.is_null()
                || !(info.ii_Predicate.is_null() || purge::is_private_condition(info.ii_Predicate))
                || (columns.iter()).any(|column| table.definition.overwritten.contains(column))
            {
                let name = text::from_c((*(*raw).rd_rel).relname.data.as_ptr());
                let problem = format!(
                    "has the index \"{}\", which beehive cannot keep up to date",
                    name.unwrap_or_default()
                );
                table.definition.refuse(&problem, "Drop that index.");
            }
            Self {
                raw,
                columns,
                is_ready: info.ii_ReadyForInserts,
                scope: Scope::current(),
            }
        })
    }

    /// Enters a row. Keys are unique by construction, and checking that could wait for another
    /// transaction.
    ///
    /// # Safety
    /// This is an index of `table`, which has just stored `row` at this address.
    pub unsafe fn enter(
        &self,
        table: &Relation,
        row: &Datums,
        mut address: ItemPointerData,
        is_update: bool,
    ) {
        const MOST_KEYS: usize = pg_sys::INDEX_MAX_KEYS as usize;
        if !self.is_ready {
            return;
        }
        let (mut datums, mut nulls) = ([pg_sys::Datum::from(0); MOST_KEYS], [true; MOST_KEYS]);
        for (key, column) in self.columns.iter().enumerate() {
            (datums[key], nulls[key]) = (row.datums[*column], row.nulls[*column]);
        }
        // SAFETY: the key has the index's columns. A B-tree does not look at the last argument.
        unsafe {
            pg_sys::index_insert(
                self.raw,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
                &raw mut address,
                table.raw(),
                pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO,
                is_update,
                std::ptr::null_mut(),
            );
        }
    }
}

impl Drop for MaintainedIndex {
    fn drop(&mut self) {
        let keeps_lock = pg_sys::NoLock as LOCKMODE;
        // SAFETY: it is open.
        (self.scope).release(|| unsafe { pg_sys::index_close(self.raw, keeps_lock) });
    }
}
