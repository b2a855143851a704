//! One version of a row, taken apart.

use beehive_rules::{Flight, RowId};
use pgrx::pg_sys::{self, HeapTupleData, SnapshotData, SnapshotType};

use super::columns::Columns;
use super::pinned::id_of;
use super::table::Table;
use super::value::{Read, Type};

/// A version of a row, whose page is pinned.
pub struct Row<'a> {
    pub id: RowId,
    /// Set only in a dirty view.
    pub flight: Option<Flight>,
    columns: Columns<'a>,
}

impl Row<'_> {
    /// # Safety
    /// `tuple` is of this table, stays pinned, and is the last that `snapshot` was asked about.
    pub(super) unsafe fn new(
        table: &Table,
        tuple: *mut HeapTupleData,
        snapshot: &SnapshotData,
    ) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            Self {
                id: id_of(&*tuple),
                flight: flight(&*tuple, snapshot),
                columns: Columns::in_tuple(table, tuple),
            }
        }
    }

    pub(super) fn in_flight(self, flight: Option<Flight>) -> Self {
        Self { flight, ..self }
    }

    pub fn get<T: Read>(&self, column: usize) -> Option<T> {
        let kind = self.columns.types[column];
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

pub(super) fn snapshot_of(snapshot_type: SnapshotType::Type) -> SnapshotData {
    SnapshotData {
        snapshot_type,
        ..SnapshotData::default()
    }
}
