//! Reading a table directly. No read waits for a transaction or takes a predicate lock.

use std::ffi::c_int;
use std::ptr::null_mut;

use beehive_rules::Flight;
use pgrx::pg_sys::{self, SnapshotData, SnapshotType};

use super::catalog::Relation;
use super::row::{Row, snapshot_of};
use super::table::Table;
use super::transaction::is_own;
use super::value::{Type, Value};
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
                return Some((self.decode)(&row.in_flight(flight)));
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
