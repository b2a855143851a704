//! The open indexes of an open table.

use std::ffi::c_int;

use pgrx::pg_sys::{self, ItemPointerData};

use super::catalog::Relation;
use super::columns::Columns;
use super::table::Table;
use super::unless_aborting;

/// One of our own indexes, open for searching.
pub struct Searched {
    pub known: &'static Relation,
    pub relation: pg_sys::Relation,
}

impl Searched {
    pub fn open(table: &Table, known: &'static Relation) -> Self {
        let relation = known.open(pg_sys::AccessShareLock);
        // SAFETY: both relations are open.
        let is_its = unsafe {
            let index = (*relation).rd_index.as_ref();
            index.is_some_and(|index| index.indrelid == (*table.relation).rd_id)
        };
        if !is_its {
            known.fail("42P16", "is not the index that beehive made");
        }
        Self { known, relation }
    }
}

impl Drop for Searched {
    fn drop(&mut self) {
        let mode = pg_sys::AccessShareLock as c_int;
        // SAFETY: it was opened in this mode, and no scan outlives its table.
        unless_aborting(|| unsafe { pg_sys::index_close(self.relation, mode) });
    }
}

/// Any B-tree on plain columns, open for inserts: ours, a copy being built, or an administrator's.
pub struct Maintained {
    relation: pg_sys::Relation,
    columns: Vec<usize>,
}

impl Maintained {
    pub fn all_of(table: &Table) -> Vec<Self> {
        // SAFETY: the relation is open. The list holds OIDs, and its length says how many.
        let oids = unsafe {
            let list = pg_sys::RelationGetIndexList(table.relation).as_ref();
            let cells =
                list.map(|list| std::slice::from_raw_parts(list.elements, list.length as usize));
            Vec::from_iter(cells.unwrap_or_default().iter().map(|cell| cell.oid_value))
        };
        oids.into_iter()
            .filter_map(|oid| Self::open(table, oid))
            .collect()
    }

    /// None if the index is not ready for inserts.
    fn open(table: &Table, oid: pg_sys::Oid) -> Option<Self> {
        // SAFETY: the OID is an index's, which the lock on its table keeps in being.
        let (relation, info, is_btree) = unsafe {
            let relation = pg_sys::index_open(oid, pg_sys::RowExclusiveLock as c_int);
            let is_btree = (*(*relation).rd_rel).relam == pg_sys::BTREE_AM_OID;
            (relation, &*pg_sys::BuildIndexInfo(relation), is_btree)
        };
        if !is_btree || !info.ii_Expressions.is_null() || !info.ii_Predicate.is_null() {
            table
                .known
                .fail("42P16", "has an index that beehive cannot maintain");
        }
        let numbers = &info.ii_IndexAttrNumbers[..info.ii_NumIndexAttrs as usize];
        let columns = numbers.iter().map(|number| *number as usize - 1).collect();
        Some(Self { relation, columns }).filter(|_| info.ii_ReadyForInserts)
    }

    /// Keys are unique by construction, and checking that could wait for another transaction.
    pub fn enter(&self, table: &Table, row: &Columns, mut at: ItemPointerData, is_update: bool) {
        const MOST: usize = pg_sys::INDEX_MAX_KEYS as usize;
        let (mut datums, mut nulls) = ([pg_sys::Datum::from(0); MOST], [true; MOST]);
        for (place, column) in self.columns.iter().enumerate() {
            (datums[place], nulls[place]) = (row.datums[*column], row.nulls[*column]);
        }
        // SAFETY: the key has the index's columns. A B-tree does not look at the last argument.
        unsafe {
            pg_sys::index_insert(
                self.relation,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
                &raw mut at,
                table.relation,
                pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO,
                is_update,
                std::ptr::null_mut(),
            );
        }
    }
}

impl Drop for Maintained {
    fn drop(&mut self) {
        // SAFETY: it is open. Its lock stays to the end of the transaction.
        unless_aborting(|| unsafe { pg_sys::index_close(self.relation, pg_sys::NoLock as c_int) });
    }
}
