//! An open table, read and written directly: with no planner and no privilege check.

use std::cell::{OnceCell, RefCell};

use beehive_rules::{RowId, Uncommitted};
use pgrx::pg_sys::{self, HeapTuple};

use super::catalog::{self, Definition};
use super::columns::{Columns, Datums};
use super::index::MaintainedIndexes;
use super::memory::{Arena, temporarily};
use super::page::{Location, Page};
use super::relation::Relation;
use super::replication;
use super::row::{Row, block_of, id_of, pointer_to};
use super::scan::{Key, Scan, View};
use super::shape::indexes_of;
use super::table_lock::{LockWait, Reservation, TableLock};
use super::trigger::{self, Write};
use super::value::Value;

pub const BLOCK_BYTES: u64 = pg_sys::BLCKSZ as u64;
const STILL_THERE: &str = "a row that was just read is still there";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Write, as the only transaction that does.
    WriteAlone,
}

/// An open table. The server's lock on it is kept to the end of the transaction only if the table
/// has been written to.
pub struct Table {
    // The indexes are closed before their table.
    searched: RefCell<Vec<Relation>>,
    maintained: OnceCell<MaintainedIndexes>,
    reserved: Vec<Reservation>,
    relation: Relation,
    access: Access,
    wait: LockWait,
}

impl Table {
    /// `wait` is called if the table, or later one of its indexes, cannot be locked at once.
    pub fn open(definition: &'static Definition, access: Access, wait: LockWait) -> Self {
        let mode = match access {
            Access::Read => pg_sys::AccessShareLock,
            Access::Write => pg_sys::RowExclusiveLock,
            Access::WriteAlone => pg_sys::ShareRowExclusiveLock,
        };
        Self {
            searched: RefCell::default(),
            maintained: OnceCell::new(),
            reserved: Vec::new(),
            relation: Relation::open(definition, pg_sys::RELKIND_RELATION, mode, wait),
            access,
            wait,
        }
    }

    /// Opens the table for writing, unless a maintenance command has it or one of its indexes locked,
    /// or is queued for that.
    pub fn open_at_once(definition: &'static Definition) -> Option<Self> {
        let _table = Reservation::to_write(definition.oid())?;
        // The server lets a backend that already has a lock on a relation pass the queue.
        let mut table = Self::open(definition, Access::Write, TableLock::acquire);
        // SAFETY: the relation is open.
        let indexes = unsafe { indexes_of(table.relation.raw()) }.into_iter();
        table.reserved = indexes.map(Reservation::to_write).collect::<Option<_>>()?;
        Some(table)
    }

    /// The rows that match the keys, in the order of `index`.
    pub fn search<T>(
        &self,
        index: &'static Definition,
        keys: &[Key],
        view: View,
        decode: fn(&Row) -> T,
    ) -> Scan<'_, T> {
        let index = (self.open_index(index), index);
        // SAFETY: the index is this table's, has been checked, and is closed only with the table.
        unsafe { Scan::of_index(&self.relation, index, keys, view, decode) }
    }

    /// The rows of `count` blocks from `first`. Both wrap around at the end of the table.
    pub fn scan<T>(
        &self,
        first: u32,
        count: u32,
        view: View,
        decode: fn(&Row) -> T,
    ) -> Scan<'_, T> {
        Scan::of_blocks(&self.relation, (first, count), view, decode)
    }

    /// This tuple of a row, if a dirty view still sees it.
    pub fn fetch<T>(&self, id: RowId, decode: fn(&Row) -> T) -> Option<T> {
        self.page_of(id).current_row(id, decode)
    }

    /// As [`Self::fetch`], from a location that may be stale or garbage.
    pub fn fetch_at<T>(&self, location: Location, decode: fn(&Row) -> T) -> Option<T> {
        Page::at(&self.relation, location)?.current_row(location.id, decode)
    }

    /// A tuple that a scan has just returned with this `uncommitted`, whatever has become of it.
    pub fn reread<T>(
        &self,
        id: RowId,
        uncommitted: Option<Uncommitted>,
        decode: fn(&Row) -> T,
    ) -> Option<T> {
        self.page_of(id).row(id, uncommitted).as_ref().map(decode)
    }

    /// Where [`Self::fetch_at`] can find a row that has just been read or written.
    pub fn locate(&self, id: RowId) -> Location {
        let buffer = self.page_of(id).buffer;
        Location { id, buffer }
    }

    /// Adds a row, whose columns are NULL unless `fill` sets them.
    pub fn insert(&self, fill: impl FnOnce(&mut Columns)) -> RowId {
        self.reserve_for_write();
        let arena = &Arena::new();
        let row = Datums::nulls(self.relation.definition.types);
        let mut columns = Columns { row, arena };
        fill(&mut columns);
        // SAFETY: the columns have the table's types.
        arena.enter(|| unsafe {
            let tuple = self.form_tuple(&mut columns.row);
            pg_sys::simple_heap_insert(self.relation.raw(), tuple);
            self.enter_in_indexes(tuple, &columns.row, false);
            trigger::fire(&self.relation, Write::Insert(tuple));
            id_of(&*tuple)
        })
    }

    /// Replaces a row that nobody else is changing. Its columns stay unless `change` sets them.
    pub fn update(&self, id: RowId, change: impl FnOnce(&mut Columns)) -> Location {
        self.prepare_to_change(id);
        let page = self.page_of(id);
        let row = page.row(id, None).expect(STILL_THERE).columns;
        let arena = &Arena::new();
        let mut columns = Columns { row, arena };
        change(&mut columns);
        // SAFETY: the columns have the table's types, and the address is that of a tuple.
        let new = arena.enter(|| unsafe {
            let table = self.relation.raw();
            let mut address = pointer_to(id);
            let tuple = self.form_tuple(&mut columns.row);
            #[cfg(feature = "pg15")]
            pg_sys::simple_heap_update(table, &raw mut address, tuple);
            #[cfg(not(feature = "pg15"))]
            pg_sys::simple_heap_update(table, &raw mut address, tuple, &mut Default::default());
            self.enter_in_indexes(tuple, &columns.row, true);
            trigger::fire(&self.relation, Write::Update(address, tuple));
            id_of(&*tuple)
        });
        if block_of(new) == block_of(id) {
            let buffer = page.buffer;
            Location { id: new, buffer }
        } else {
            self.locate(new)
        }
    }

    /// Deletes a row that nobody else is changing.
    pub fn delete(&self, id: RowId) {
        self.prepare_to_change(id);
        let page = self.page_of(id);
        let mut address = page.tuple(id).expect(STILL_THERE).t_self;
        // SAFETY: the address is that of a pinned tuple.
        temporarily(|| unsafe {
            pg_sys::simple_heap_delete(self.relation.raw(), &raw mut address);
            trigger::fire(&self.relation, Write::Delete(address));
        });
    }

    /// Sets some of the definition's overwritten columns in this very tuple of a row, outside
    /// any transaction. Returns the end of the WAL record. Triggers and logical decoding see nothing.
    pub fn overwrite(&self, id: RowId, values: &[(usize, Value)]) -> u64 {
        self.page_of(id).overwrite(id, values)
    }

    /// As [`Self::overwrite`], but only once the transaction has committed. For its last moment.
    pub fn overwrite_after_commit(&self, id: RowId, values: &[(usize, Value)]) {
        self.page_of(id).overwrite_later(id, values);
    }

    /// Keeps the table's lock until the transaction ends, for a write that is made at its commit.
    pub fn reserve_for_write(&self) {
        assert!(self.access != Access::Read);
        self.relation.keep_lock();
    }

    /// Whether a write fires a trigger, which would miss [`Self::overwrite`].
    pub fn has_triggers(&self) -> bool {
        trigger::has_any(&self.relation)
    }

    /// Whether a publication has the table's updates, and would miss [`Self::overwrite`].
    pub fn is_published(&self) -> bool {
        if !replication::may_be_decoded() {
            return false;
        }
        let mut publication = pg_sys::PublicationDesc::default();
        // SAFETY: the relation is open, and caches the answer.
        unsafe { pg_sys::RelationBuildPublicationDesc(self.relation.raw(), &raw mut publication) };
        publication.pubactions.pubupdate
    }

    /// Makes every backend notice, once this transaction commits, that the table has changed.
    pub fn announce_change(&self) {
        // SAFETY: the relation is open. The new command makes this backend notice it too.
        unsafe {
            pg_sys::CacheInvalidateRelcache(self.relation.raw());
            pg_sys::GetCurrentCommandId(true);
            pg_sys::CommandCounterIncrement();
        }
    }

    /// The number of the file that has its rows, which a rewrite of the table changes.
    pub fn file_number(&self) -> u32 {
        self.relation.file_number()
    }

    /// Whether this transaction has a lock on the table that keeps even readers out.
    pub fn is_locked_exclusively(&self) -> bool {
        let mode = pg_sys::AccessExclusiveLock as pg_sys::LOCKMODE;
        // SAFETY: the relation is open.
        unsafe { pg_sys::CheckRelationLockedByMe(self.relation.raw(), mode, false) }
    }

    pub fn blocks(&self) -> u32 {
        let fork = pg_sys::ForkNumber::MAIN_FORKNUM;
        // SAFETY: the relation is open.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.relation.raw(), fork) }
    }

    /// How many transactions have begun since the oldest snapshot that keeps this table's old rows.
    pub fn age_of_horizon(&self) -> u32 {
        // SAFETY: the relation is open.
        unsafe {
            let horizon = pg_sys::GetOldestNonRemovableTransactionId(self.relation.raw());
            let next = pg_sys::ReadNextFullTransactionId().value as u32;
            next.wrapping_sub(horizon.into_inner())
        }
    }

    /// A tuple of these columns, in the current memory context.
    ///
    /// # Safety
    /// The columns have the table's types.
    unsafe fn form_tuple(&self, row: &mut Datums) -> HeapTuple {
        let shape = self.relation.shape();
        let mut nulls = (0..shape.len()).filter(|column| row.nulls[*column]);
        if nulls.any(|column| shape.get(column).is_some_and(|it| it.attnotnull)) {
            let problem = "has a NOT NULL constraint that beehive did not give it";
            self.relation.definition.refuse(problem, catalog::UNDO);
        }
        // SAFETY: as the caller promises.
        unsafe { row.form_tuple(shape.as_ptr()) }
    }

    fn page_of(&self, id: RowId) -> Page<'_> {
        Page::read(&self.relation, block_of(id))
    }

    fn prepare_to_change(&self, id: RowId) {
        self.reserve_for_write();
        if super::transaction::is_own(id.creator) {
            // A command cannot change a row that it wrote itself, so this starts the next command.
            // SAFETY: beehive's functions are volatile, so they may advance the command counter.
            unsafe { pg_sys::CommandCounterIncrement() };
        }
    }

    /// A HOT update's tuple needs no entries: those of the tuple before it lead to it.
    ///
    /// # Safety
    /// `tuple` has these columns, and has just been stored in this table.
    unsafe fn enter_in_indexes(&self, tuple: HeapTuple, row: &Datums, is_update: bool) {
        // SAFETY: as the caller promises.
        unsafe {
            if u32::from((*(*tuple).t_data).t_infomask2) & pg_sys::HEAP_ONLY_TUPLE == 0 {
                let open = || MaintainedIndexes::open(&self.relation, self.wait);
                let indexes = self.maintained.get_or_init(open);
                indexes.enter(&self.relation, row, (*tuple).t_self, is_update);
            }
        }
    }

    /// One of the table's indexes, which stays open for as long as the table does.
    fn open_index(&self, definition: &'static Definition) -> pg_sys::Relation {
        let is_it = |index: &&Relation| std::ptr::eq(index.definition, definition);
        if let Some(index) = self.searched.borrow().iter().find(is_it) {
            return index.raw();
        }
        // A transaction that swaps two indexes, as REINDEX CONCURRENTLY does, has committed a moment
        // before it tells other backends. Until then a cached name can lead to the retired index.
        let index = self.open_valid_index(definition).or_else(|| {
            catalog::discard_caches();
            self.open_valid_index(definition)
        });
        let index = index.unwrap_or_else(|| {
            definition.refuse("is not a valid index of its table", "Run REINDEX on it.")
        });
        // The name may have passed to another index since the table was checked.
        self.relation.check();
        let raw = index.raw();
        self.searched.borrow_mut().push(index);
        raw
    }

    fn open_valid_index(&self, definition: &'static Definition) -> Option<Relation> {
        let kind = pg_sys::RELKIND_INDEX;
        let mode = pg_sys::AccessShareLock;
        let index = Relation::open(definition, kind, mode, self.wait);
        // SAFETY: both relations are open, and one is an index.
        let is_valid = unsafe {
            let form = &*(*index.raw()).rd_index;
            form.indrelid == self.relation.oid() && form.indisvalid
        };
        is_valid.then_some(index)
    }
}
