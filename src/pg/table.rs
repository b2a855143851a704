//! Writing to a table and its indexes directly, with no planner, trigger or privilege check.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::c_int;

use beehive_rules::RowId;
use pgrx::pg_sys::{self, HeapTuple};

use super::catalog::Relation;
use super::columns::Columns;
use super::index::{Maintained, Searched};
use super::pinned::{Location, Pinned, block_of, id_of, pointer_to};
use super::value::Type;
use super::{infallible, unless_aborting};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Write, as the only transaction that does.
    WriteAlone,
}

/// An open table. Its lock stays to the end of the transaction only if it has been written to.
pub struct Table {
    pub(super) relation: pg_sys::Relation,
    pub(super) known: &'static Relation,
    mode: u32,
    is_written: Cell<bool>,
    searched: RefCell<Vec<Searched>>,
    maintained: OnceCell<Vec<Maintained>>,
}

impl Table {
    pub fn open(known: &'static Relation, access: Access) -> Self {
        let mode = match access {
            Access::Read => pg_sys::AccessShareLock,
            Access::Write => pg_sys::RowExclusiveLock,
            Access::WriteAlone => pg_sys::ShareRowExclusiveLock,
        };
        Self {
            relation: known.open(mode),
            known,
            mode,
            is_written: Cell::new(false),
            searched: RefCell::default(),
            maintained: OnceCell::new(),
        }
    }

    /// Adds a row, whose columns are NULL unless `fill` sets them.
    pub fn insert(&self, fill: impl FnOnce(&mut Columns)) -> RowId {
        self.about_to_write();
        let mut columns = Columns::nulls(self.known.types);
        fill(&mut columns);
        // SAFETY: the columns have the table's types.
        unsafe {
            let tuple = columns.form_tuple((*self.relation).rd_att);
            pg_sys::simple_heap_insert(self.relation, tuple);
            self.index(tuple, &columns, false)
        }
    }

    /// Replaces a row that nobody else is changing. Its columns stay unless `change` sets them.
    pub fn update(&self, id: RowId, change: impl FnOnce(&mut Columns)) -> Location {
        self.about_to_write();
        let mut old = Pinned::at(self, id).expect("a row that was just read is still there");
        see_own_write(id);
        // SAFETY: the old tuple is this table's, and its page stays pinned.
        let new = unsafe {
            let mut columns = Columns::in_tuple(self, &raw mut old.tuple);
            change(&mut columns);
            let tuple = columns.form_tuple((*self.relation).rd_att);
            let address = &raw mut old.tuple.t_self;
            #[cfg(feature = "pg15")]
            pg_sys::simple_heap_update(self.relation, address, tuple);
            #[cfg(not(feature = "pg15"))]
            pg_sys::simple_heap_update(self.relation, address, tuple, &mut Default::default());
            self.index(tuple, &columns, true)
        };
        if block_of(new.address) == block_of(id.address) {
            let buffer = old.buffer;
            Location { id: new, buffer }
        } else {
            self.locate(new)
        }
    }

    /// Deletes a row that nobody else is changing.
    pub fn delete(&self, id: RowId) {
        self.about_to_write();
        see_own_write(id);
        // SAFETY: the server checks the address.
        unsafe { pg_sys::simple_heap_delete(self.relation, &mut pointer_to(id.address)) };
    }

    /// Sets the first column, a boolean, in this very version of the row, if that still exists.
    /// It is logged, and is part of no transaction.
    pub fn raise_flag(&self, id: RowId) {
        assert_eq!(self.known.types[0], Type::Bool);
        let Some(row) = Pinned::at(self, id) else {
            return;
        };
        // SAFETY: the pin keeps the tuple where it is. The first column is NOT NULL, so it is the
        // first byte of the data, and that byte is changed in a copy of the exclusively locked page.
        unsafe {
            let header = row.tuple.t_data;
            let flag = header.cast::<u8>().add(usize::from((*header).t_hoff));
            let offset = flag.offset_from(pg_sys::BufferGetPage(row.buffer).cast());
            pg_sys::LockBuffer(row.buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as c_int);
            let record = pg_sys::GenericXLogStart(self.relation);
            *pg_sys::GenericXLogRegisterBuffer(record, row.buffer, 0).offset(offset) = 1;
            pg_sys::GenericXLogFinish(record);
            pg_sys::LockBuffer(row.buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int);
        }
    }

    /// Makes every backend notice, once this transaction commits, that the table has changed.
    pub fn announce_change(&self) {
        // SAFETY: the relation is open. The new command makes this backend notice it too.
        unsafe {
            pg_sys::CacheInvalidateRelcache(self.relation);
            pg_sys::GetCurrentCommandId(true);
            pg_sys::CommandCounterIncrement();
        }
    }

    /// Whether the table has triggers, and they fire for every writer other than this library.
    pub fn always_fires_triggers(&self) -> bool {
        // SAFETY: the relation is open. Its list is null, or has as many triggers as it says.
        let triggers = unsafe {
            let list = (*self.relation).trigdesc.as_ref();
            list.map(|list| std::slice::from_raw_parts(list.triggers, list.numtriggers as usize))
        };
        let is_on = |it: &pg_sys::Trigger| it.tgenabled as u8 == pg_sys::TRIGGER_FIRES_ALWAYS;
        triggers.is_some_and(|triggers| triggers.iter().all(is_on))
    }

    pub fn blocks(&self) -> u32 {
        // SAFETY: the relation is open.
        unsafe {
            pg_sys::RelationGetNumberOfBlocksInFork(self.relation, pg_sys::ForkNumber::MAIN_FORKNUM)
        }
    }

    /// How many transactions have begun since the oldest snapshot that keeps this table's old rows.
    pub fn age_of_horizon(&self) -> u32 {
        // SAFETY: the relation is open.
        unsafe {
            let horizon = pg_sys::GetOldestNonRemovableTransactionId(self.relation);
            let next = pg_sys::ReadNextFullTransactionId().value as u32;
            next.wrapping_sub(horizon.into_inner())
        }
    }

    fn about_to_write(&self) {
        assert_ne!(self.mode, pg_sys::AccessShareLock);
        self.is_written.set(true);
    }

    /// Enters a tuple in every index, unless it is a HOT update's.
    ///
    /// # Safety
    /// `tuple` has these columns, and has just been stored in this table.
    unsafe fn index(&self, tuple: HeapTuple, columns: &Columns, is_update: bool) -> RowId {
        // SAFETY: as the caller promises.
        unsafe {
            if u32::from((*(*tuple).t_data).t_infomask2) & pg_sys::HEAP_ONLY_TUPLE == 0 {
                for index in self.maintained.get_or_init(|| Maintained::all_of(self)) {
                    index.enter(self, columns, (*tuple).t_self, is_update);
                }
            }
            id_of(&*tuple)
        }
    }

    /// One of the table's indexes, which stays open for as long as the table does.
    pub(super) fn searchable(&self, index: &'static Relation) -> pg_sys::Relation {
        let is_it = |open: &&Searched| std::ptr::eq(open.known, index);
        if let Some(open) = self.searched.borrow().iter().find(is_it) {
            return open.relation;
        }
        let opened = Searched::open(self, index);
        let relation = opened.relation;
        self.searched.borrow_mut().push(opened);
        relation
    }
}

/// A command cannot change a row that it wrote itself, so this starts the next.
fn see_own_write(id: RowId) {
    if super::transaction::is_own(id.creator) {
        // SAFETY: our functions are volatile, so they may advance the command counter.
        unsafe { pg_sys::CommandCounterIncrement() };
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        drop((self.searched.take(), self.maintained.take()));
        let released = if self.is_written.get() {
            pg_sys::NoLock
        } else {
            self.mode
        };
        // SAFETY: it was opened in this mode, and no scan outlives it.
        unless_aborting(|| unsafe { infallible::relation_close(self.relation, released as c_int) });
    }
}
