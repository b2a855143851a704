//! Reading a row by its address.

use std::ffi::c_int;

use beehive_rules::{Flight, RowId};
use pgrx::pg_sys::{self, Buffer, HeapTupleData, ItemPointerData, SnapshotType};

use super::row::{Row, snapshot_of};
use super::table::Table;
use super::{infallible, unless_aborting};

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

pub(super) fn pointer_to(address: u64) -> ItemPointerData {
    let mut pointer = ItemPointerData::default();
    pgrx::itemptr::item_pointer_set_all(&mut pointer, block_of(address), address as u16);
    pointer
}

pub(super) fn block_of(address: u64) -> u32 {
    (address >> 16) as u32
}

impl Table {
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
        Some(decode(&row.in_flight(flight)))
    }

    /// For [`Self::recall`] of a row that has been read or written since the table was opened.
    pub fn locate(&self, id: RowId) -> Location {
        let buffer = self.pin(id);
        // SAFETY: it has just been pinned.
        unsafe { infallible::ReleaseBuffer(buffer) };
        Location { id, buffer }
    }

    /// As [`Self::fetch`], if the row is still there. The location may be stale or garbage.
    pub fn recall<T>(&self, Location { id, buffer }: Location, decode: fn(&Row) -> T) -> Option<T> {
        let (block, fork) = (block_of(id.address), pg_sys::ForkNumber::MAIN_FORKNUM);
        // SAFETY: the buffer's number is in range, and it is pinned only if it has this block.
        unsafe {
            #[cfg(feature = "pg15")]
            let file = (*self.relation).rd_node;
            #[cfg(not(feature = "pg15"))]
            let file = (*self.relation).rd_locator;
            if !(1..=pg_sys::NBuffers).contains(&buffer)
                || !pg_sys::ReadRecentBuffer(file, fork, block, buffer)
            {
                return None;
            }
            pg_sys::heap_page_prune_opt(self.relation, buffer);
        }
        Pinned::on(self, buffer, id)?.read(self, decode)
    }

    /// `id` must have been read or written since the table was opened.
    fn pin(&self, id: RowId) -> Buffer {
        // SAFETY: the relation is open, and its lock has kept the block from being cut off.
        unsafe { pg_sys::ReadBuffer(self.relation, block_of(id.address)) }
    }
}

/// A version of a row, and the buffer that its page was in.
#[derive(Clone, Copy)]
pub struct Location {
    /// The address has 48 bits.
    pub id: RowId,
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
        Self::on(table, table.pin(id), id)
    }

    /// Takes over the pin on `buffer`, which has the row's block.
    fn on(table: &Table, buffer: Buffer, id: RowId) -> Option<Self> {
        let tuple = HeapTupleData {
            t_self: pointer_to(id.address),
            ..HeapTupleData::default()
        };
        let mut row = Self { tuple, buffer };
        let offset = id.address as u16;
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
        // SAFETY: the tuple is pinned.
        (unsafe { id_of(&row.tuple) } == id).then_some(row)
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
            infallible::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
            let result = look(&mut self.tuple);
            infallible::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int);
            result
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: this value owns one pin.
        unless_aborting(|| unsafe { infallible::ReleaseBuffer(self.buffer) });
    }
}
