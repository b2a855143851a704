//! Reading a table directly. No read waits for a transaction or takes a predicate lock.

use std::ffi::c_int;
use std::ptr::null_mut;

use beehive_rules::Uncommitted;
use pgrx::pg_sys::{self, SnapshotData, SnapshotType};

use super::catalog::Definition;
use super::memory::{self, Arena};
use super::page::Page;
use super::purge::Purge;
use super::relation::Relation;
use super::row::{Row, block_of, deleter_of, id_of, may_be_deleted, snapshot_of, uncommitted_of};
use super::scope::Scope;
use super::value::{Type, Value, palloc_copy};
use super::{backend, transaction};

/// Which tuples of rows a scan sees. On a standby every view is that of what is committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// What is committed by now, and this transaction's own changes.
    Committed,
    /// Also what other transactions are writing. It can miss a row that is updated meanwhile.
    Dirty,
    /// Also the tuples that have been replaced lately. It misses no row, except in a private index.
    Recent,
    /// The dirty view of another backend, to which this transaction's changes are uncommitted.
    FromOutside,
}

/// A condition on a key of an index, by the key's position from 0.
pub enum Key<'a> {
    Equal(usize, Value<'a>),
    Above(usize, Value<'a>),
    AtLeast(usize, Value<'a>),
    Below(usize, Value<'a>),
}

/// The rows of a table or of a range of an index, as `decode` makes them.
pub struct Scan<'a, T> {
    table: &'a Relation,
    source: Source,
    snapshot: *mut SnapshotData,
    slot: *mut pg_sys::TupleTableSlot,
    view: View,
    decode: fn(&Row) -> T,
    scope: Scope,
    /// The memory context that has the scan, its keys, its snapshot and its slot.
    arena: Arena,
}

enum Source {
    Index(pg_sys::IndexScanDesc, Option<Purge>),
    Heap(pg_sys::TableScanDesc),
}

impl<'a, T> Scan<'a, T> {
    /// # Safety
    /// `index` is a B-tree of `table` that has been checked against `definition`, and stays open for `'a`.
    pub(super) unsafe fn of_index(
        table: &'a Relation,
        (index, definition): (pg_sys::Relation, &Definition),
        keys: &[Key],
        view: View,
        decode: fn(&Row) -> T,
    ) -> Self {
        assert!(!(definition.is_private && backend::is_standby()));
        // SAFETY: as the caller promises. The keys are copied, and their values are in the arena.
        Self::begin(table, view, decode, |snapshot| unsafe {
            let mut keys = Vec::from_iter(keys.iter().map(|key| scan_key(key, definition.types)));
            let count = keys.len() as c_int;
            #[cfg(not(feature = "pg18"))]
            let scan = pg_sys::index_beginscan(table.raw(), index, snapshot, count, 0);
            #[cfg(feature = "pg18")]
            let scan = pg_sys::index_beginscan(table.raw(), index, snapshot, null_mut(), count, 0);
            pg_sys::index_rescan(scan, keys.as_mut_ptr(), count, null_mut(), 0);
            Source::Index(scan, definition.is_private.then(|| Purge::of(index)))
        })
    }

    /// Reads `count` blocks from `first`. Both wrap around at the end of the table.
    pub(super) fn of_blocks(
        table: &'a Relation,
        (first, count): (u32, u32),
        view: View,
        decode: fn(&Row) -> T,
    ) -> Self {
        let kind = pg_sys::ScanOptions::SO_TYPE_TIDRANGESCAN;
        // SAFETY: the limits are set before the first row is read, and lie within the table.
        Self::begin(table, view, decode, |snapshot| unsafe {
            let scan =
                pg_sys::heap_beginscan(table.raw(), snapshot, 0, null_mut(), null_mut(), kind);
            let blocks = (*scan.cast::<pg_sys::HeapScanDescData>()).rs_nblocks;
            if blocks > 0 {
                pg_sys::heap_setscanlimits(scan, first % blocks, count.min(blocks));
            }
            Source::Heap(scan)
        })
    }

    fn begin(
        table: &'a Relation,
        view: View,
        decode: fn(&Row) -> T,
        open: impl FnOnce(*mut SnapshotData) -> Source,
    ) -> Self {
        let arena = Arena::new();
        // SAFETY: the relation is open, and the snapshot lasts until the scan is dropped.
        let (snapshot, source, slot) = arena.enter(|| unsafe {
            let in_arena = |snapshot| palloc_copy(&[snapshot]);
            let snapshot = match view {
                _ if backend::is_standby() => pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot()),
                View::Committed => in_arena(snapshot_of(SnapshotType::SNAPSHOT_SELF)),
                View::Dirty => in_arena(snapshot_of(SnapshotType::SNAPSHOT_DIRTY)),
                View::Recent | View::FromOutside => in_arena(SnapshotData {
                    vistest: pg_sys::GlobalVisTestFor(table.raw()),
                    ..snapshot_of(SnapshotType::SNAPSHOT_NON_VACUUMABLE)
                }),
            };
            let slot = pg_sys::table_slot_create(table.raw(), null_mut());
            (snapshot, open(snapshot), slot)
        });
        Self {
            table,
            source,
            snapshot,
            slot,
            view,
            decode,
            scope: Scope::current(),
            arena,
        }
    }

    /// Makes a search of a private index end early, once it has passed over this many entries that
    /// lead to no row.
    pub fn give_up_after(&mut self, entries: usize) {
        if let Source::Index(_, Some(purge)) = &mut self.source {
            purge.most_entries = entries;
        }
    }

    /// Whether there may be more rows, though the scan has ended.
    pub fn has_given_up(&self) -> bool {
        matches!(&self.source, Source::Index(_, Some(purge)) if purge.is_full())
    }

    /// The next tuple, which stays pinned until the one after it is asked for.
    fn next_tuple(&mut self) -> Option<pg_sys::HeapTuple> {
        let forward = pg_sys::ScanDirection::ForwardScanDirection;
        memory::check();
        // SAFETY: the scan is open. A heap table's slot holds a tuple and pins its page.
        self.arena.enter(|| unsafe {
            let is_found = match &mut self.source {
                Source::Index(scan, purge) => next_in_index(*scan, purge, self.slot),
                Source::Heap(scan) => pg_sys::heap_getnextslot(*scan, forward, self.slot),
            };
            is_found.then(|| (*self.slot.cast::<pg_sys::HeapTupleTableSlot>()).tuple)
        })
    }
}

/// The server's `index_getnext_slot`, which also tells `purge` of the entries that seem to be dead.
///
/// # Safety
/// `scan` is open, and `slot` is for its table. There is a `purge` only for a private index.
unsafe fn next_in_index(
    scan: pg_sys::IndexScanDesc,
    purge: &mut Option<Purge>,
    slot: *mut pg_sys::TupleTableSlot,
) -> bool {
    let forward = pg_sys::ScanDirection::ForwardScanDirection;
    // SAFETY: as the caller promises. After a fetch that succeeds, the slot has a pinned tuple.
    unsafe {
        let Some(purge) = purge else {
            return pg_sys::index_getnext_slot(scan, forward, slot);
        };
        let sees_dead =
            (*(*scan).xs_snapshot).snapshot_type == SnapshotType::SNAPSHOT_NON_VACUUMABLE;
        loop {
            let is_new_entry = !(*scan).xs_heap_continue;
            if is_new_entry {
                if pg_sys::index_getnext_tid(scan, forward).is_null() {
                    return false;
                }
                purge.arrive(scan);
            }
            if pg_sys::index_fetch_heap(scan, slot) {
                let tuple = (*slot.cast::<pg_sys::HeapTupleTableSlot>()).tuple;
                if sees_dead && seems_to_end_its_chain(&*(*tuple).t_data) {
                    purge.note_returned();
                }
                return true;
            }
            // If no snapshot needs the row, the server removes the entry by itself.
            if is_new_entry && !(*scan).kill_prior_tuple {
                purge.note_passed();
                if purge.is_full() {
                    return false;
                }
            }
        }
    }
}

/// Whether the tuple has been deleted, or replaced by one that has index entries of its own.
fn seems_to_end_its_chain(header: &pg_sys::HeapTupleHeaderData) -> bool {
    may_be_deleted(header) && u32::from(header.t_infomask2) & pg_sys::HEAP_HOT_UPDATED == 0
}

fn scan_key(key: &Key, types: &[Type]) -> pg_sys::ScanKeyData {
    use pg_sys::{
        BTEqualStrategyNumber, BTGreaterEqualStrategyNumber, BTGreaterStrategyNumber,
        BTLessStrategyNumber,
    };
    let (position, value, strategy, choice) = match key {
        Key::Equal(position, value) => (*position, value, BTEqualStrategyNumber, 0),
        Key::Above(position, value) => (*position, value, BTGreaterStrategyNumber, 1),
        Key::Below(position, value) => (*position, value, BTLessStrategyNumber, 2),
        Key::AtLeast(position, value) => (*position, value, BTGreaterEqualStrategyNumber, 3),
    };
    assert_eq!(value.kind(), Some(types[position]));
    let functions = match types[position] {
        Type::Text => [
            pg_sys::F_TEXTEQ,
            pg_sys::F_TEXT_GT,
            pg_sys::F_TEXT_LT,
            pg_sys::F_TEXT_GE,
        ],
        Type::Int2 => [
            pg_sys::F_INT2EQ,
            pg_sys::F_INT2GT,
            pg_sys::F_INT2LT,
            pg_sys::F_INT2GE,
        ],
        Type::Int8 => [
            pg_sys::F_INT8EQ,
            pg_sys::F_INT8GT,
            pg_sys::F_INT8LT,
            pg_sys::F_INT8GE,
        ],
        other => unreachable!("no index has a key of type {other:?}"),
    };
    let number = position as i16 + 1;
    let function = functions[choice].into();
    let datum = value.to_datum().unwrap_or(pg_sys::Datum::from(0));
    let mut key = pg_sys::ScanKeyData::default();
    // SAFETY: the function compares two values of the key's type.
    unsafe { pg_sys::ScanKeyInit(&raw mut key, number, strategy as u16, function, datum) };
    key
}

/// This transaction's own change to the tuple, as other backends see it.
///
/// # Safety
/// As for [`deleter_of`].
unsafe fn own_write(tuple: &pg_sys::HeapTupleData, buffer: pg_sys::Buffer) -> Option<Uncommitted> {
    let own = |xid: u32| transaction::is_own(xid).then_some(xid.into());
    // SAFETY: as the caller promises.
    unsafe {
        let deleter = deleter_of(tuple, buffer).map(pg_sys::TransactionId::into_inner);
        Uncommitted::of(own(id_of(tuple).creator), deleter.and_then(own))
    }
}

impl<T> Iterator for Scan<'_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        loop {
            let tuple = self.next_tuple()?;
            // SAFETY: the tuple is pinned, and is the last that the snapshot was asked about.
            unsafe {
                let buffer = (*self.slot.cast::<pg_sys::BufferHeapTupleTableSlot>()).buffer;
                let uncommitted = match self.view {
                    View::FromOutside => own_write(&*tuple, buffer),
                    _ => uncommitted_of(&*tuple, buffer, &*self.snapshot),
                };
                if self.view != View::FromOutside || uncommitted.is_some() {
                    return Some((self.decode)(&self.table.row(&mut *tuple, uncommitted)));
                }
                let id = id_of(&*tuple);
                if let Some(current) =
                    Page::read(self.table, block_of(id)).current_row(id, self.decode)
                {
                    return Some(current);
                }
            }
        }
    }
}

impl<T> Drop for Scan<'_, T> {
    fn drop(&mut self) {
        // SAFETY: each of these was opened for this scan alone. Only a scan of a private index on
        // a primary has a purge.
        self.scope.release(|| unsafe {
            pg_sys::ExecDropSingleTupleTableSlot(self.slot);
            match &self.source {
                Source::Heap(scan) => pg_sys::heap_endscan(*scan),
                Source::Index(scan, purge) => {
                    pg_sys::index_endscan(*scan);
                    purge.iter().for_each(|purge| purge.finish(self.table));
                }
            }
            if (*self.snapshot).snapshot_type == SnapshotType::SNAPSHOT_MVCC {
                pg_sys::UnregisterSnapshot(self.snapshot);
            }
        });
    }
}
