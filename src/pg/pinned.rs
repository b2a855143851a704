//! Reading a row by its address.

use std::ffi::c_int;

use beehive_rules::{Flight, RowId};
use pgrx::pg_sys::{self, Buffer, HeapTupleData, ItemPointerData, SnapshotType};

use super::row::{Row, snapshot_of};
use super::table::Table;
use super::unless_aborting;

pub(super) fn address_of(pointer: ItemPointerData) -> u64 {
    let (block, offset) = pgrx::itemptr::item_pointer_get_both(pointer);
    u64::from(block) << 16 | u64::from(offset)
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
    pub fn bookmark(&self, address: u64) -> Bookmark {
        // SAFETY: the relation is open, and its lock has kept the block from being cut off.
        let buffer = unsafe {
            let buffer = pg_sys::ReadBuffer(self.relation, block_of(address));
            pg_sys::ReleaseBuffer(buffer);
            buffer
        };
        Bookmark { address, buffer }
    }

    /// Whatever row a dirty view sees at the bookmark, which may be stale or garbage.
    pub fn recall<T>(&self, bookmark: Bookmark, decode: fn(&Row) -> T) -> Option<T> {
        let (block, fork) = (block_of(bookmark.address), pg_sys::ForkNumber::MAIN_FORKNUM);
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
        let buffer = unsafe { pg_sys::ReadBuffer(table.relation, block_of(id.address)) };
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
