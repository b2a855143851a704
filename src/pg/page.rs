//! Reaching a row by its address, and overwriting it on its page.

use std::cell::Cell;
use std::ffi::c_int;

use beehive_rules::{RowId, Uncommitted};
use pgrx::pg_sys::{self, Buffer, HeapTupleData, SnapshotType};

use super::columns::Datums;
use super::relation::Relation;
use super::row::{Row, block_of, id_of, pointer_to, snapshot_of, uncommitted_of};
use super::scope::Scope;
use super::value::Value;

/// A tuple of a row, and the buffer that its page was in.
#[derive(Clone, Copy)]
pub struct Location {
    /// The address has 48 bits.
    pub id: RowId,
    pub buffer: Buffer,
}

/// A tuple of a row, visible or not, that stays where it is since its page is pinned.
pub(super) struct PinnedRow<'a> {
    table: &'a Relation,
    pub tuple: HeapTupleData,
    pub buffer: Buffer,
    scope: Scope,
}

impl<'a> PinnedRow<'a> {
    /// None if that tuple has been pruned. A block past the table's end is an error.
    pub fn at(table: &'a Relation, id: RowId) -> Option<Self> {
        assert_ne!(block_of(id), pg_sys::InvalidBlockNumber);
        // SAFETY: the relation is open, and the number does not ask for a new block.
        Self::on(
            table,
            unsafe { pg_sys::ReadBuffer(table.raw(), block_of(id)) },
            id,
        )
    }

    /// As [`Self::at`], if the page is still in that buffer. The location may be stale or garbage.
    pub fn in_buffer(table: &'a Relation, Location { id, buffer }: Location) -> Option<Self> {
        let fork = pg_sys::ForkNumber::MAIN_FORKNUM;
        // SAFETY: the buffer's number is in range, and it is pinned only if it has this block.
        unsafe {
            #[cfg(feature = "pg15")]
            let file = (*table.raw()).rd_node;
            #[cfg(not(feature = "pg15"))]
            let file = (*table.raw()).rd_locator;
            if !(1..=pg_sys::NBuffers).contains(&buffer)
                || !pg_sys::ReadRecentBuffer(file, fork, block_of(id), buffer)
            {
                return None;
            }
            pg_sys::heap_page_prune_opt(table.raw(), buffer);
        }
        Self::on(table, buffer, id)
    }

    /// Takes over the pin on `buffer`, which has the row's block.
    fn on(table: &'a Relation, buffer: Buffer, id: RowId) -> Option<Self> {
        let mut row = Self {
            table,
            tuple: HeapTupleData {
                t_self: pointer_to(id),
                ..HeapTupleData::default()
            },
            buffer,
            scope: Scope::current(),
        };
        let offset = id.address as u16;
        // SAFETY: the page is locked while its line pointer is read, and that is checked.
        row.locked(pg_sys::BUFFER_LOCK_SHARE, |tuple| unsafe {
            let page = pg_sys::BufferGetPage(buffer);
            if !(1..=pg_sys::PageGetMaxOffsetNumber(page)).contains(&offset) {
                return None;
            }
            let item = pg_sys::PageGetItemId(page, offset);
            ((*item).lp_flags() == pg_sys::LP_NORMAL).then(|| {
                tuple.t_data = pg_sys::PageGetItem(page, item).cast();
                tuple.t_len = (*item).lp_len();
                tuple.t_tableOid = (*table.raw()).rd_id;
            })
        })?;
        // SAFETY: the tuple is pinned.
        (unsafe { id_of(&row.tuple) } == id).then_some(row)
    }

    /// Decodes the row if a dirty view sees it.
    pub fn read_if_current<T>(mut self, decode: fn(&Row) -> T) -> Option<T> {
        let (mut dirty, buffer) = (snapshot_of(SnapshotType::SNAPSHOT_DIRTY), self.buffer);
        // SAFETY: the tuple is pinned, and its page is locked for the test.
        let uncommitted = unsafe {
            let is_visible = self.locked(pg_sys::BUFFER_LOCK_SHARE, |tuple| {
                pg_sys::HeapTupleSatisfiesVisibility(tuple, &raw mut dirty, buffer)
            });
            is_visible.then(|| uncommitted_of(&self.tuple, buffer, &dirty))?
        };
        Some(self.read(uncommitted, decode))
    }

    pub fn read<T>(mut self, uncommitted: Option<Uncommitted>, decode: fn(&Row) -> T) -> T {
        // SAFETY: the tuple is this table's, and is pinned until this function returns.
        decode(&unsafe { Row::new(self.table, &raw mut self.tuple, uncommitted) })
    }

    /// Sets columns in this very tuple, as the server does for the statistics in `pg_class`.
    /// That is logged, and is part of no transaction. Returns the end of the WAL record.
    ///
    /// Only fixed-size columns before the first NULL or variable-size one can be set, so nothing
    /// moves under a backend that is reading the row.
    pub fn overwrite(mut self, values: &[(usize, Value)]) -> u64 {
        // SAFETY: this value pins the page.
        unsafe { self.prepare(values).write() }
    }

    /// Leaves the [`Self::overwrite`] to [`overwrite_after_commit`], and keeps the page pinned for
    /// it. For the end of a transaction, outside any subtransaction.
    pub fn overwrite_later(mut self, values: &[(usize, Value)]) {
        AFTER_COMMIT.set(Some(self.prepare(values)));
        std::mem::forget(self);
    }

    fn prepare(&mut self, values: &[(usize, Value)]) -> Overwrite {
        Overwrite {
            patches: Vec::from_iter(values.iter().map(|(at, value)| self.patch(*at, value))),
            tuple: self.tuple,
            buffer: self.buffer,
            // SAFETY: the relation is open.
            is_logged: unsafe { needs_wal(self.table.raw()) },
        }
    }

    /// Where the column is in the tuple's data, its size, and the value to put there.
    fn patch(&mut self, column: usize, value: &Value) -> (usize, usize, usize) {
        let definition = self.table.definition;
        assert!(definition.overwritten.contains(&column));
        assert_eq!(value.kind(), Some(definition.types[column]));
        // SAFETY: the tuple is this table's, and is pinned.
        let is_stored = unsafe {
            let header = &*self.tuple.t_data;
            let count = usize::from(header.t_infomask2) & pg_sys::HEAP_NATTS_MASK as usize;
            let row = Datums::of_tuple(&raw mut self.tuple, self.table.shape(), definition.types);
            column < count && !row.nulls[..=column].contains(&true)
        };
        assert!(is_stored);
        let (mut offset, mut size) = (0_usize, 0);
        for kind in &definition.types[..=column] {
            let next = kind.fixed_size().expect("the column has a fixed position");
            (offset, size) = ((offset + size).next_multiple_of(next), next);
        }
        (offset, size, value.to_datum().map_or(0, |it| it.value()))
    }

    fn locked<T>(&mut self, mode: u32, work: impl FnOnce(&mut HeapTupleData) -> T) -> T {
        // SAFETY: the buffer is pinned, and not locked by this backend.
        unsafe {
            pg_sys::LockBuffer(self.buffer, mode as c_int);
            let result = work(&mut self.tuple);
            pg_sys::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int);
            result
        }
    }
}

impl Drop for PinnedRow<'_> {
    fn drop(&mut self) {
        // SAFETY: this value owns one pin.
        (self.scope).release(|| unsafe { pg_sys::ReleaseBuffer(self.buffer) });
    }
}

/// A write in place that has been checked, and can no longer fail.
struct Overwrite {
    tuple: HeapTupleData,
    buffer: Buffer,
    /// Each column's offset in the tuple's data, its size, and its new value.
    patches: Vec<(usize, usize, usize)>,
    is_logged: bool,
}

impl Overwrite {
    /// # Safety
    /// The buffer is still pinned.
    unsafe fn write(&self) -> u64 {
        let (tuple, buffer) = (&self.tuple, self.buffer);
        // SAFETY: each patch lies within the tuple's data. The page is locked exclusively, and is
        // changed and logged in one critical section.
        unsafe {
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as c_int);
            let data = (tuple.t_data.cast::<u8>()).add(usize::from((*tuple.t_data).t_hoff));
            pg_sys::CritSectionCount += 1;
            for &(offset, size, datum) in &self.patches {
                let target = data.add(offset);
                match size {
                    1 => target.write_volatile(datum as u8),
                    2 => target.cast::<u16>().write_volatile(datum as u16),
                    4 => target.cast::<u32>().write_volatile(datum as u32),
                    _ => target.cast::<u64>().write_volatile(datum as u64),
                }
            }
            pg_sys::MarkBufferDirty(buffer);
            let end = self.is_logged.then(|| log_overwrite(buffer, tuple, data));
            pg_sys::CritSectionCount -= 1;
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int);
            end.unwrap_or(0)
        }
    }
}

thread_local!(static AFTER_COMMIT: Cell<Option<Overwrite>> = const { Cell::new(None) });

/// Makes the write of [`PinnedRow::overwrite_later`] if the transaction has committed, and returns
/// the end of its WAL record. It is called as each transaction ends.
pub(super) fn overwrite_after_commit(has_committed: bool) -> Option<u64> {
    let overwrite = AFTER_COMMIT.take().filter(|_| has_committed)?;
    // SAFETY: the pin is this transaction's, and the server releases pins after its callbacks.
    unsafe {
        let end = overwrite.write();
        pg_sys::ReleaseBuffer(overwrite.buffer);
        Some(end)
    }
}

/// The server's `RelationNeedsWAL`, for a permanent table.
///
/// # Safety
/// `table` is open.
unsafe fn needs_wal(table: pg_sys::Relation) -> bool {
    // SAFETY: as the caller promises.
    unsafe {
        #[cfg(feature = "pg15")]
        let rewritten_in = (*table).rd_firstRelfilenodeSubid;
        #[cfg(not(feature = "pg15"))]
        let rewritten_in = (*table).rd_firstRelfilelocatorSubid;
        pg_sys::wal_level > pg_sys::WalLevel::WAL_LEVEL_MINIMAL as c_int
            || ((*table).rd_createSubid == 0 && rewritten_in == 0)
    }
}

/// Writes the heap's own record of an update in place. A generic record would not do: with
/// `wal_consistency_checking` it is compared without masking the heap's hint bits.
///
/// # Safety
/// In a critical section, with `tuple` on the exclusively locked `buffer`, and `data` its data.
unsafe fn log_overwrite(buffer: Buffer, tuple: &HeapTupleData, data: *mut u8) -> u64 {
    const XLOG_HEAP_INPLACE: u8 = 0x70;
    // `xl_heap_inplace` is the tuple's offset. PostgreSQL 18 adds an empty list of invalidations.
    let mut record = [0_u16; 10];
    record[0] = tuple.t_self.ip_posid;
    // SAFETY: as the caller promises. What is registered lasts until the record is inserted.
    unsafe {
        let length = tuple.t_len - u32::from((*tuple.t_data).t_hoff);
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData(record.as_mut_ptr().cast(), size_of_val(&record) as _);
        pg_sys::XLogRegisterBuffer(0, buffer, pg_sys::REGBUF_STANDARD as u8);
        pg_sys::XLogRegisterBufData(0, data.cast(), length as _);
        let end = pg_sys::XLogInsert(pg_sys::RmgrIds::RM_HEAP_ID as u8, XLOG_HEAP_INPLACE);
        // The page's LSN comes first in its header, as two halves with the upper one first.
        let lsn = pg_sys::BufferGetPage(buffer).cast::<[u32; 2]>();
        lsn.write([(end >> 32) as u32, end as u32]);
        end
    }
}
