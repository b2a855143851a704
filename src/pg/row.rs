//! One tuple of a row, taken apart.

use beehive_rules::{RowId, Uncommitted};
use pgrx::pg_sys::{self, HeapTupleData, ItemPointerData, SnapshotData, SnapshotType};

use super::columns::Datums;
use super::relation::Relation;
use super::value::{Read, Type};

/// A tuple of a row, whose page is pinned.
pub struct Row<'a> {
    pub id: RowId,
    /// The open transaction that is changing it. Only a read with a dirty snapshot sets this.
    pub uncommitted: Option<Uncommitted>,
    columns: Datums<'a>,
}

impl Row<'_> {
    /// # Safety
    /// `tuple` is of this table, and stays pinned for as long as the result is used.
    pub(super) unsafe fn new(
        table: &Relation,
        tuple: *mut HeapTupleData,
        uncommitted: Option<Uncommitted>,
    ) -> Self {
        // SAFETY: as the caller promises. The table has been checked to have these columns.
        unsafe {
            Self {
                id: id_of(&*tuple),
                uncommitted,
                columns: Datums::of_tuple(tuple, table.shape(), table.definition.types),
            }
        }
    }

    /// None for NULL, and for a long value of a tuple that another transaction has yet to commit.
    pub fn get<T: Read>(&self, column: usize) -> Option<T> {
        let kind = self.columns.types[column];
        assert!(T::FROM.contains(&kind));
        let datum = Some(self.columns.datums[column]).filter(|_| !self.columns.nulls[column])?;
        // SAFETY: the type has been checked. Only a varlena's first byte is looked at.
        unsafe {
            // Should the inserting transaction abort, what it stored out of line may go at once.
            let may_vanish = self.uncommitted.is_some_and(Uncommitted::has_inserted)
                && matches!(kind, Type::Text | Type::Jsonb)
                && pgrx::varatt_is_1b_e(datum.cast_mut_ptr());
            (!may_vanish).then(|| T::read(datum, kind))
        }
    }
}

/// # Safety
/// `tuple` is valid, and is or has been in a table.
pub(super) unsafe fn id_of(tuple: &HeapTupleData) -> RowId {
    let (block, offset) = pgrx::itemptr::item_pointer_get_both(tuple.t_self);
    RowId {
        address: u64::from(block) << 16 | u64::from(offset),
        // SAFETY: as the caller promises.
        creator: unsafe { (*tuple.t_data).t_choice.t_heap.t_xmin }.into_inner(),
    }
}

pub(super) fn block_of(id: RowId) -> u32 {
    (id.address >> 16) as u32
}

pub(super) fn pointer_to(id: RowId) -> ItemPointerData {
    let mut pointer = ItemPointerData::default();
    pgrx::itemptr::item_pointer_set_all(&mut pointer, block_of(id), id.address as u16);
    pointer
}

/// The open transaction that made or removed the tuple. A dirty snapshot leaves that in its own
/// fields, and any other kind tells of none.
///
/// # Safety
/// `tuple` is pinned, and is the last that `snapshot` was asked about.
pub(super) unsafe fn uncommitted_of(
    tuple: &HeapTupleData,
    snapshot: &SnapshotData,
) -> Option<Uncommitted> {
    if snapshot.snapshot_type != SnapshotType::SNAPSHOT_DIRTY {
        return None;
    }
    let open = |xid: pg_sys::TransactionId| Some(xid.into_inner().into()).filter(|xid| *xid != 0);
    // The snapshot does not say whether the transaction that inserted a tuple has deleted it since.
    // SAFETY: the tuple is pinned. Nobody else can lock a new one, so its xmax is a plain XID.
    let own_deletion = || unsafe {
        let xmax = (*tuple.t_data).t_choice.t_heap.t_xmax;
        open(xmax).filter(|_| !pg_sys::TransactionIdDidAbort(xmax))
    };
    match open(snapshot.xmin) {
        Some(inserter) => Uncommitted::of(Some(inserter), own_deletion()),
        None => Uncommitted::of(None, open(snapshot.xmax)),
    }
}

pub(super) fn snapshot_of(snapshot_type: SnapshotType::Type) -> SnapshotData {
    SnapshotData {
        snapshot_type,
        ..SnapshotData::default()
    }
}
