//! Reading a table directly. No read waits for a transaction or takes a predicate lock.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr::null_mut;

use beehive_rules::{Flight, RowId};
use pgrx::pg_sys::{self, Buffer, HeapTupleData, ItemPointerData, SnapshotData, SnapshotType};

use super::catalog::Relation;
use super::table::Table;
use super::transaction::is_own;
use super::value::{Columns, Read, Type, Value};
use super::{backend, unless_aborting};

/// Which versions of rows a scan sees. A standby always sees what is committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// What is committed by now, and this transaction's own.
    Committed,
    /// Also what other transactions are writing. It can miss a row that is updated meanwhile.
    Dirty,
    /// Also what has been replaced lately, so that it misses no row.
    Recent,
    /// The dirty view of another backend, to which this transaction's changes are in flight.
    Outside,
}

/// A condition on a key of an index, by the key's position from 0.
pub enum Key<'a> {
    Equal(usize, Value<'a>),
    Above(usize, Value<'a>),
    Below(usize, Value<'a>),
}

/// A version of a row, whose page is pinned.
pub struct Row<'a> {
    pub id: RowId,
    /// Set only in a dirty view.
    pub flight: Option<Flight>,
    columns: Columns,
    types: &'static [Type],
    pin: PhantomData<&'a ()>,
}

impl Row<'_> {
    /// # Safety
    /// `tuple` is of this table, stays pinned, and is the last that `snapshot` was asked about.
    unsafe fn new(table: &Table, tuple: *mut HeapTupleData, snapshot: &SnapshotData) -> Self {
        let mut columns = Columns::empty();
        let (datums, nulls) = (columns.datums.as_mut_ptr(), columns.nulls.as_mut_ptr());
        // SAFETY: as the caller promises. The table has fewer columns than `Columns::MOST`.
        unsafe {
            pg_sys::heap_deform_tuple(tuple, (*table.relation).rd_att, datums, nulls);
            Self {
                id: RowId {
                    address: address_of((*tuple).t_self),
                    creator: (*(*tuple).t_data).t_choice.t_heap.t_xmin.into_inner(),
                },
                flight: flight(&*tuple, snapshot),
                columns,
                types: table.known.types,
                pin: PhantomData,
            }
        }
    }

    pub fn get<T: Read>(&self, column: usize) -> Option<T> {
        let kind = self.types[column];
        assert!(T::FROM.contains(&kind));
        let datum = Some(self.columns.datums[column]).filter(|_| !self.columns.nulls[column])?;
        // SAFETY: the type has been checked. Only a varlena's first byte is looked at.
        unsafe {
            // Should the row's transaction abort, what it stored out of line may vanish at once.
            let is_pending = self.flight.is_some_and(|flight| flight.is_new);
            let may_be_far = matches!(kind, Type::Text | Type::Jsonb);
            let is_unsafe = is_pending && may_be_far && pgrx::varatt_is_1b_e(datum.cast_mut_ptr());
            (!is_unsafe).then(|| T::read(datum, kind))
        }
    }
}

/// A dirty snapshot leaves the open transaction that made or removed the tuple in its own fields.
fn flight(tuple: &HeapTupleData, snapshot: &SnapshotData) -> Option<Flight> {
    if snapshot.snapshot_type != SnapshotType::SNAPSHOT_DIRTY {
        return None;
    }
    let (maker, remover) = (snapshot.xmin.into_inner(), snapshot.xmax.into_inner());
    let is_new = maker != 0;
    // Of a new tuple it does not say whether the same transaction has replaced it since.
    // SAFETY: the tuple is pinned. Nobody else can lock it, so its xmax is a plain XID.
    let is_replaced = || unsafe {
        let xmax = (*tuple.t_data).t_choice.t_heap.t_xmax;
        xmax.into_inner() != 0 && !pg_sys::TransactionIdDidAbort(xmax)
    };
    (is_new || remover != 0).then(|| Flight {
        xid: if is_new { maker } else { remover },
        is_new,
        is_superseded: !is_new || is_replaced(),
    })
}

pub(super) fn address_of(pointer: ItemPointerData) -> u64 {
    let (block, offset) = pgrx::itemptr::item_pointer_get_both(pointer);
    u64::from(block) << 16 | u64::from(offset)
}

pub(super) fn pointer_to(address: u64) -> ItemPointerData {
    let mut pointer = ItemPointerData::default();
    pgrx::itemptr::item_pointer_set_all(&mut pointer, (address >> 16) as u32, address as u16);
    pointer
}

fn snapshot_of(snapshot_type: SnapshotType::Type) -> SnapshotData {
    SnapshotData {
        snapshot_type,
        ..SnapshotData::default()
    }
}

/// The rows of a table or of an index range, as `decode` makes them.
pub struct Scan<'a, T> {
    table: &'a Table,
    source: Source,
    snapshot: *mut SnapshotData,
    slot: *mut pg_sys::TupleTableSlot,
    view: View,
    decode: fn(&Row) -> T,
}

enum Source {
    Index(pg_sys::IndexScanDesc),
    Heap(pg_sys::TableScanDesc),
}

impl Table {
    /// The rows that match, in the order of `index`.
    pub fn search<T>(
        &self,
        index: &'static Relation,
        keys: &[Key],
        view: View,
        decode: fn(&Row) -> T,
    ) -> Scan<'_, T> {
        let mut keys = Vec::from_iter(keys.iter().map(|key| scan_key(key, index.types)));
        let (index, count) = (self.searchable(index), keys.len() as c_int);
        // SAFETY: the index is checked to be this table's, and the keys to have its types. They
        // are copied, and their values last as long as the memory context that the scan is in.
        self.begin(view, decode, |snapshot| unsafe {
            #[cfg(not(feature = "pg18"))]
            let scan = pg_sys::index_beginscan(self.relation, index, snapshot, count, 0);
            #[cfg(feature = "pg18")]
            let scan =
                pg_sys::index_beginscan(self.relation, index, snapshot, null_mut(), count, 0);
            pg_sys::index_rescan(scan, keys.as_mut_ptr(), count, null_mut(), 0);
            Source::Index(scan)
        })
    }

    /// The rows of `count` blocks from `first`. Both wrap around at the end of the table.
    pub fn scan<T>(
        &self,
        first: u32,
        count: u32,
        view: View,
        decode: fn(&Row) -> T,
    ) -> Scan<'_, T> {
        let kind = pg_sys::ScanOptions::SO_TYPE_TIDRANGESCAN;
        // SAFETY: the limits are set before the first row is read, and lie within the table.
        self.begin(view, decode, |snapshot| unsafe {
            let scan =
                pg_sys::heap_beginscan(self.relation, snapshot, 0, null_mut(), null_mut(), kind);
            let blocks = (*scan.cast::<pg_sys::HeapScanDescData>()).rs_nblocks;
            if blocks > 0 {
                pg_sys::heap_setscanlimits(scan, first % blocks, count.min(blocks));
            }
            Source::Heap(scan)
        })
    }

    fn begin<T>(
        &self,
        view: View,
        decode: fn(&Row) -> T,
        open: impl FnOnce(*mut SnapshotData) -> Source,
    ) -> Scan<'_, T> {
        // SAFETY: the relation is open, and the snapshot lasts until the scan is dropped.
        unsafe {
            let own = |snapshot| super::value::palloc_copy(&[snapshot]);
            let snapshot = match view {
                _ if backend::is_standby() => pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot()),
                View::Committed => own(snapshot_of(SnapshotType::SNAPSHOT_SELF)),
                View::Dirty => own(snapshot_of(SnapshotType::SNAPSHOT_DIRTY)),
                View::Recent | View::Outside => own(SnapshotData {
                    vistest: pg_sys::GlobalVisTestFor(self.relation),
                    ..snapshot_of(SnapshotType::SNAPSHOT_NON_VACUUMABLE)
                }),
            };
            Scan {
                table: self,
                source: open(snapshot),
                snapshot,
                slot: pg_sys::table_slot_create(self.relation, null_mut()),
                view,
                decode,
            }
        }
    }

    /// This version of a row, if a dirty view still sees it.
    pub fn fetch<T>(&self, id: RowId, decode: fn(&Row) -> T) -> Option<T> {
        Pinned::at(self, id)?.read(self, decode)
    }

    /// A version that a scan has just returned, with its `flight`, whatever has become of it.
    pub fn revisit<T>(
        &self,
        id: RowId,
        flight: Option<Flight>,
        decode: fn(&Row) -> T,
    ) -> Option<T> {
        let mut pinned = Pinned::at(self, id)?;
        let any = snapshot_of(SnapshotType::SNAPSHOT_ANY);
        // SAFETY: the tuple is pinned.
        let row = unsafe { Row::new(self, &raw mut pinned.tuple, &any) };
        Some(decode(&Row { flight, ..row }))
    }

    /// Where this row is now, for [`Self::recall`].
    pub fn bookmark(&self, id: RowId) -> Bookmark {
        let buffer = Pinned::at(self, id).map_or(0, |row| row.buffer);
        let address = id.address;
        Bookmark { address, buffer }
    }

    /// Whatever row a dirty view sees at the bookmark, which may be stale or garbage.
    pub fn recall<T>(&self, bookmark: Bookmark, decode: fn(&Row) -> T) -> Option<T> {
        let (block, fork) = (
            (bookmark.address >> 16) as u32,
            pg_sys::ForkNumber::MAIN_FORKNUM,
        );
        // SAFETY: the buffer's number is in range, and it is pinned only if it has this block.
        unsafe {
            #[cfg(feature = "pg15")]
            let file = (*self.relation).rd_node;
            #[cfg(not(feature = "pg15"))]
            let file = (*self.relation).rd_locator;
            if !(1..=pg_sys::NBuffers).contains(&bookmark.buffer)
                || !pg_sys::ReadRecentBuffer(file, fork, block, bookmark.buffer)
            {
                return None;
            }
            pg_sys::heap_page_prune_opt(self.relation, bookmark.buffer);
        }
        Pinned::on(self, bookmark.buffer, bookmark.address)?.read(self, decode)
    }
}

fn scan_key(key: &Key, types: &[Type]) -> pg_sys::ScanKeyData {
    use pg_sys::{BTEqualStrategyNumber, BTGreaterStrategyNumber, BTLessStrategyNumber};
    let (position, value, strategy, choice) = match key {
        Key::Equal(position, value) => (*position, value, BTEqualStrategyNumber, 0),
        Key::Above(position, value) => (*position, value, BTGreaterStrategyNumber, 1),
        Key::Below(position, value) => (*position, value, BTLessStrategyNumber, 2),
    };
    assert_eq!(value.kind(), Some(types[position]));
    let functions = match types[position] {
        Type::Text => [pg_sys::F_TEXTEQ, pg_sys::F_TEXT_GT, pg_sys::F_TEXT_LT],
        Type::Int2 => [pg_sys::F_INT2EQ, pg_sys::F_INT2GT, pg_sys::F_INT2LT],
        Type::Int8 => [pg_sys::F_INT8EQ, pg_sys::F_INT8GT, pg_sys::F_INT8LT],
        other => unreachable!("no index has a key of type {other:?}"),
    };
    let (number, function) = (position as i16 + 1, functions[choice].into());
    let datum = value.to_datum().unwrap_or(pg_sys::Datum::from(0));
    let mut key = pg_sys::ScanKeyData::default();
    // SAFETY: the function compares two values of the key's type.
    unsafe { pg_sys::ScanKeyInit(&raw mut key, number, strategy as u16, function, datum) };
    key
}

impl<T> Iterator for Scan<'_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let forward = pg_sys::ScanDirection::ForwardScanDirection;
        loop {
            // SAFETY: the scan is open. A heap table's slot holds a tuple and pins its page.
            let (row, remover) = unsafe {
                let is_found = match self.source {
                    Source::Index(scan) => pg_sys::index_getnext_slot(scan, forward, self.slot),
                    Source::Heap(scan) => pg_sys::heap_getnextslot(scan, forward, self.slot),
                };
                let slot = is_found.then_some(self.slot.cast::<pg_sys::HeapTupleTableSlot>())?;
                let tuple = (*slot).tuple;
                let remover = (*(*tuple).t_data).t_choice.t_heap.t_xmax.into_inner();
                (Row::new(self.table, tuple, &*self.snapshot), remover)
            };
            if self.view != View::Outside {
                return Some((self.decode)(&row));
            }
            let (is_new, is_superseded) = (is_own(row.id.creator), is_own(remover));
            if is_new || is_superseded {
                let xid = if is_new { row.id.creator } else { remover };
                let flight = Some(Flight {
                    xid,
                    is_new,
                    is_superseded,
                });
                return Some((self.decode)(&Row { flight, ..row }));
            }
            if let Some(visible) = self.table.fetch(row.id, self.decode) {
                return Some(visible);
            }
        }
    }
}

impl<T> Drop for Scan<'_, T> {
    fn drop(&mut self) {
        // SAFETY: each of these was opened for this scan alone.
        unless_aborting(|| unsafe {
            pg_sys::ExecDropSingleTupleTableSlot(self.slot);
            match self.source {
                Source::Heap(scan) => pg_sys::heap_endscan(scan),
                Source::Index(scan) => pg_sys::index_endscan(scan),
            }
            if (*self.snapshot).snapshot_type == SnapshotType::SNAPSHOT_MVCC {
                pg_sys::UnregisterSnapshot(self.snapshot);
            } else {
                pg_sys::pfree(self.snapshot.cast());
            }
        });
    }
}

#[derive(Clone, Copy)]
pub struct Bookmark {
    /// 48 bits.
    pub address: u64,
    pub buffer: Buffer,
}

/// A tuple that stays where it is, visible or not.
pub(super) struct Pinned {
    pub tuple: HeapTupleData,
    pub buffer: Buffer,
}

impl Pinned {
    /// `id` must have been read or written since the table was opened.
    pub fn at(table: &Table, id: RowId) -> Option<Self> {
        // SAFETY: the relation is open, and its lock has kept the block from being cut off.
        let buffer = unsafe { pg_sys::ReadBuffer(table.relation, (id.address >> 16) as u32) };
        // SAFETY: the tuple is pinned.
        let creator = |row: &Self| unsafe { (*row.tuple.t_data).t_choice.t_heap.t_xmin };
        Self::on(table, buffer, id.address).filter(|row| creator(row).into_inner() == id.creator)
    }

    /// Takes over the pin on `buffer`, which has the block of `address`.
    fn on(table: &Table, buffer: Buffer, address: u64) -> Option<Self> {
        let tuple = HeapTupleData {
            t_self: pointer_to(address),
            ..HeapTupleData::default()
        };
        let mut row = Self { tuple, buffer };
        let offset = address as u16;
        // SAFETY: the page is locked while its line pointer is read, and that is checked.
        row.locked(|tuple| unsafe {
            let page = pg_sys::BufferGetPage(buffer);
            if !(1..=pg_sys::PageGetMaxOffsetNumber(page)).contains(&offset) {
                return None;
            }
            let item = pg_sys::PageGetItemId(page, offset);
            ((*item).lp_flags() == pg_sys::LP_NORMAL).then(|| {
                tuple.t_data = pg_sys::PageGetItem(page, item).cast();
                tuple.t_len = (*item).lp_len();
                tuple.t_tableOid = (*table.relation).rd_id;
            })
        })?;
        Some(row)
    }

    fn read<T>(mut self, table: &Table, decode: fn(&Row) -> T) -> Option<T> {
        let (mut dirty, buffer) = (snapshot_of(SnapshotType::SNAPSHOT_DIRTY), self.buffer);
        // SAFETY: the tuple is pinned, and its page is locked for the test.
        unsafe {
            self.locked(|tuple| pg_sys::HeapTupleSatisfiesVisibility(tuple, &raw mut dirty, buffer))
                .then(|| decode(&Row::new(table, &raw mut self.tuple, &dirty)))
        }
    }

    fn locked<T>(&mut self, look: impl FnOnce(&mut HeapTupleData) -> T) -> T {
        // SAFETY: the buffer is pinned, and not locked by this backend.
        unsafe {
            pg_sys::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
            let result = look(&mut self.tuple);
            pg_sys::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int);
            result
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: this value owns one pin.
        unless_aborting(|| unsafe { pg_sys::ReleaseBuffer(self.buffer) });
    }
}
