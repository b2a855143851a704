//! One tuple of a row, taken apart.

use std::ffi::c_int;

use beehive_rules::{RowId, Uncommitted};
use pgrx::pg_sys::{
    self, Buffer, HeapTupleData, ItemPointerData, SnapshotData, SnapshotType, TransactionId,
};

use super::bindings;
use super::columns::Datums;
use super::value::{Read, Type};

/// A tuple of a row, whose page is pinned.
pub struct Row<'a> {
    pub id: RowId,
    /// The open transaction that is changing it. Only a read with a dirty snapshot sets this.
    pub uncommitted: Option<Uncommitted>,
    pub(super) columns: Datums<'a>,
}

impl Row<'_> {
    /// None for NULL, and for a long value of a tuple that another transaction has yet to commit.
    #[inline]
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
/// As for [`deleter_of`], and `tuple` is the last that `snapshot` was asked about.
pub(super) unsafe fn uncommitted_of(
    tuple: &HeapTupleData,
    buffer: Buffer,
    snapshot: &SnapshotData,
) -> Option<Uncommitted> {
    if snapshot.snapshot_type != SnapshotType::SNAPSHOT_DIRTY {
        return None;
    }
    let open = |xid: TransactionId| Some(xid.into_inner().into()).filter(|xid| *xid != 0);
    let Some(inserter) = open(snapshot.xmin) else {
        return Uncommitted::of(None, open(snapshot.xmax));
    };
    // The snapshot does not say whether the transaction that inserted a tuple has deleted it since.
    // SAFETY: as the caller promises, and the XID is a recent one.
    let deleter =
        unsafe { deleter_of(tuple, buffer).filter(|xid| !pg_sys::TransactionIdDidAbort(*xid)) };
    Uncommitted::of(Some(inserter), deleter.and_then(open))
}

/// The transaction that has deleted or replaced the tuple, whatever has become of that transaction.
/// The tuple's `xmax` may instead stand for those that have locked it, as `FOR SHARE` does.
///
/// # Safety
/// `tuple` is in `buffer`, which this backend has pinned and not locked.
pub(super) unsafe fn deleter_of(tuple: &HeapTupleData, buffer: Buffer) -> Option<TransactionId> {
    // SAFETY: as the caller promises. Under the lock, the flags and `xmax` belong together.
    unsafe {
        with_buffer_locked(buffer, pg_sys::BUFFER_LOCK_SHARE, || {
            let header = &*tuple.t_data;
            may_be_deleted(header).then(|| {
                match u32::from(header.t_infomask) & pg_sys::HEAP_XMAX_IS_MULTI {
                    0 => header.t_choice.t_heap.t_xmax,
                    _ => pg_sys::HeapTupleGetUpdateXid(tuple.t_data),
                }
            })
        })
    }
}

/// # Safety
/// This backend has pinned the buffer, and has not locked it.
pub(super) unsafe fn with_buffer_locked<T>(
    buffer: Buffer,
    mode: u32,
    work: impl FnOnce() -> T,
) -> T {
    // SAFETY: as the caller promises. After an error in `work`, the abort unlocks the buffer.
    unsafe {
        bindings::LockBuffer(buffer, mode as c_int);
        let result = work();
        bindings::LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int);
        result
    }
}

pub(super) fn may_be_deleted(header: &pg_sys::HeapTupleHeaderData) -> bool {
    u32::from(header.t_infomask) & (pg_sys::HEAP_XMAX_INVALID | pg_sys::HEAP_XMAX_LOCK_ONLY) == 0
}

pub(super) fn snapshot_of(snapshot_type: SnapshotType::Type) -> SnapshotData {
    SnapshotData {
        snapshot_type,
        ..SnapshotData::default()
    }
}
