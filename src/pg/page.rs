//! Reaching a row by its address, and overwriting it on its page.

use std::cell::Cell;
use std::mem::MaybeUninit;

use beehive_rules::{RowId, Uncommitted};
use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, BlockNumber, Buffer, HeapTupleData, SnapshotType};

use super::bindings;
use super::relation::Relation;
use super::row::{
    Row, block_of, id_of, pointer_to, snapshot_of, uncommitted_of, with_buffer_locked,
};
use super::scope::Scope;
use super::value::Value;

/// A tuple of a row, and the buffer that its page was in.
#[derive(Clone, Copy)]
pub struct Location {
    /// The address has 48 bits.
    pub id: RowId,
    pub buffer: Buffer,
}

/// A pinned page of a table. Its tuples stay where they are for as long as this lives.
pub(super) struct Page<'a> {
    table: &'a Relation,
    block: BlockNumber,
    pub buffer: Buffer,
    scope: Scope,
}

impl<'a> Page<'a> {
    /// A block past the table's end is an error.
    pub fn read(table: &'a Relation, block: BlockNumber) -> Self {
        assert_ne!(block, pg_sys::InvalidBlockNumber);
        Self {
            table,
            block,
            // SAFETY: the relation is open, and the number does not ask for a new block.
            buffer: unsafe { pg_sys::ReadBuffer(table.raw(), block) },
            scope: Scope::current(),
        }
    }

    /// The row's page, if that is still in the same buffer. The location may be stale or garbage.
    pub fn at(table: &'a Relation, Location { id, buffer }: Location) -> Option<Self> {
        let block = block_of(id);
        let fork = pg_sys::ForkNumber::MAIN_FORKNUM;
        // SAFETY: the buffer's number is in range, and it is pinned only if it has this block.
        unsafe {
            #[cfg(feature = "pg15")]
            let file = (*table.raw()).rd_node;
            #[cfg(not(feature = "pg15"))]
            let file = (*table.raw()).rd_locator;
            let is_pinned = (1..=pg_sys::NBuffers).contains(&buffer)
                && pg_sys::ReadRecentBuffer(file, fork, block, buffer);
            if !is_pinned {
                return None;
            }
            pg_sys::heap_page_prune_opt(table.raw(), buffer);
        }
        Some(Self {
            table,
            block,
            buffer,
            scope: Scope::current(),
        })
    }

    /// This tuple of a row, visible or not. None if it has been pruned.
    pub fn tuple(&self, id: RowId) -> Option<HeapTupleData> {
        self.tuple_if(id, |_| true)
    }

    /// `is_wanted` runs with the page locked.
    fn tuple_if(
        &self,
        id: RowId,
        is_wanted: impl FnOnce(&mut HeapTupleData) -> bool,
    ) -> Option<HeapTupleData> {
        assert_eq!(block_of(id), self.block);
        let offset = id.address as u16;
        // SAFETY: the page is pinned, and is locked while its line pointer is read and checked.
        unsafe {
            with_buffer_locked(self.buffer, pg_sys::BUFFER_LOCK_SHARE, || {
                let page = pg_sys::BufferGetPage(self.buffer);
                if !(1..=pg_sys::PageGetMaxOffsetNumber(page)).contains(&offset) {
                    return None;
                }
                let item = pg_sys::PageGetItemId(page, offset);
                if (*item).lp_flags() != pg_sys::LP_NORMAL {
                    return None;
                }
                let mut tuple = HeapTupleData {
                    t_self: pointer_to(id),
                    t_data: page.add((*item).lp_off() as usize).cast(),
                    t_len: (*item).lp_len(),
                    t_tableOid: (*self.table.raw()).rd_id,
                };
                (id_of(&tuple) == id && is_wanted(&mut tuple)).then_some(tuple)
            })
        }
    }

    /// Decodes the tuple if a dirty view sees it.
    pub fn current_row<T>(&self, id: RowId, decode: fn(&Row) -> T) -> Option<T> {
        let mut dirty = snapshot_of(SnapshotType::SNAPSHOT_DIRTY);
        // SAFETY: the tuple is this table's and is pinned, and its page is locked for the test.
        unsafe {
            let mut tuple = self.tuple_if(id, |tuple| {
                pg_sys::HeapTupleSatisfiesVisibility(tuple, &raw mut dirty, self.buffer)
            })?;
            let uncommitted = uncommitted_of(&tuple, self.buffer, &dirty);
            Some(decode(&self.table.row(&mut tuple, uncommitted)))
        }
    }

    /// Takes the tuple apart, visible or not.
    pub fn row(&self, id: RowId, uncommitted: Option<Uncommitted>) -> Option<Row<'_>> {
        let mut tuple = self.tuple(id)?;
        // SAFETY: the tuple is this table's, and the result borrows the pin.
        Some(unsafe { self.table.row(&mut tuple, uncommitted) })
    }

    /// Sets columns in this very tuple, as the server does for the statistics in `pg_class`.
    /// That is logged, and is part of no transaction. Returns the end of the WAL record, or zero.
    ///
    /// Only fixed-size columns before the first NULL or variable-size one can be set, so nothing
    /// moves under a backend that is reading the row.
    pub fn overwrite(&self, id: RowId, values: &[(usize, Value)]) -> u64 {
        // SAFETY: this value pins the page.
        (self.prepare(id, values)).map_or(0, |overwrite| unsafe { overwrite.write() })
    }

    /// Leaves the [`Self::overwrite`] to [`overwrite_after_commit`], and keeps the page pinned for
    /// it. For the end of a transaction, outside any subtransaction.
    pub fn overwrite_later(self, id: RowId, values: &[(usize, Value)]) {
        if let Some(overwrite) = self.prepare(id, values) {
            AFTER_COMMIT.set(Some(overwrite));
            std::mem::forget(self);
        }
    }

    fn prepare(&self, id: RowId, values: &[(usize, Value)]) -> Option<Overwrite> {
        let tuple = self.tuple(id)?;
        // SAFETY: the tuple is pinned.
        let header = unsafe { &*tuple.t_data };
        let definition = self.table.definition;
        let patch = |(column, value): &(usize, Value)| {
            assert!(definition.overwritten.contains(column));
            assert_eq!(value.kind(), Some(definition.types[*column]));
            assert!(*column < leading_values(header));
            let datum = value.to_word().expect("the column has a fixed size");
            let (offset, size) = position_of(*column, &self.table.shape());
            (offset, size, datum.value())
        };
        Some(Overwrite {
            patches: values.iter().map(patch).collect(),
            tuple,
            buffer: self.buffer,
            is_logged: self.table.needs_wal(),
        })
    }
}

impl Drop for Page<'_> {
    fn drop(&mut self) {
        // SAFETY: this value owns one pin.
        (self.scope).release(|| unsafe { bindings::ReleaseBuffer(self.buffer) });
    }
}

/// How many columns the tuple has before its first NULL.
fn leading_values(header: &pg_sys::HeapTupleHeaderData) -> usize {
    let count = usize::from(header.t_infomask2) & pg_sys::HEAP_NATTS_MASK as usize;
    if u32::from(header.t_infomask) & pg_sys::HEAP_HASNULL == 0 {
        return count;
    }
    // SAFETY: a tuple with a NULL has a bit for each of its columns, which is set for a value.
    let bits = unsafe { header.t_bits.as_slice(count.div_ceil(8)) };
    let has_value = |column: &usize| bits[column / 8] & (1 << (column % 8)) != 0;
    (0..count).take_while(has_value).count()
}

/// The offset and the size of a column in the data of a tuple that has no NULL up to it.
fn position_of(column: usize, shape: &PgTupleDesc) -> (usize, usize) {
    let mut offset = 0_usize;
    let mut size = 0;
    for attribute in shape.iter().take(column + 1) {
        let alignment = match attribute.attalign as u8 {
            pg_sys::TYPALIGN_DOUBLE => pg_sys::ALIGNOF_DOUBLE,
            pg_sys::TYPALIGN_INT => pg_sys::ALIGNOF_INT,
            pg_sys::TYPALIGN_SHORT => pg_sys::ALIGNOF_SHORT,
            _ => 1,
        };
        offset = (offset + size).next_multiple_of(alignment as usize);
        size = usize::try_from(attribute.attlen).expect("the column has a fixed position");
    }
    (offset, size)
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
        let Self { tuple, buffer, .. } = self;
        // SAFETY: each patch lies within the tuple's data. The page is locked exclusively, and is
        // changed and logged in one critical section.
        unsafe {
            with_buffer_locked(*buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE, || {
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
                pg_sys::MarkBufferDirty(*buffer);
                let end = self.is_logged.then(|| log_overwrite(*buffer, tuple, data));
                pg_sys::CritSectionCount -= 1;
                end.unwrap_or(0)
            })
        }
    }
}

thread_local!(static AFTER_COMMIT: Cell<Option<Overwrite>> = const { Cell::new(None) });

/// Makes the write of [`Page::overwrite_later`] if the transaction has committed, and returns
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

/// Writes the heap's own record of an update in place. A generic record would not do: with
/// `wal_consistency_checking` it is compared without masking the heap's hint bits.
///
/// # Safety
/// In a critical section, with `tuple` on the exclusively locked `buffer`, and `data` its data.
unsafe fn log_overwrite(buffer: Buffer, tuple: &HeapTupleData, data: *mut u8) -> u64 {
    // SAFETY: as the caller promises. What is registered lasts until the record is inserted. Zeros
    // leave the record's list of invalidations empty, in the versions that have one.
    unsafe {
        let mut record = MaybeUninit::<bindings::xl_heap_inplace>::zeroed();
        (*record.as_mut_ptr()).offnum = tuple.t_self.ip_posid;
        let length = tuple.t_len - u32::from((*tuple.t_data).t_hoff);
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData(record.as_mut_ptr().cast(), size_of_val(&record) as _);
        pg_sys::XLogRegisterBuffer(0, buffer, pg_sys::REGBUF_STANDARD as u8);
        pg_sys::XLogRegisterBufData(0, data.cast(), length as _);
        let kind = bindings::XLOG_HEAP_INPLACE as u8;
        let end = pg_sys::XLogInsert(pg_sys::RmgrIds::RM_HEAP_ID as u8, kind);
        let page = pg_sys::BufferGetPage(buffer).cast::<pg_sys::PageHeaderData>();
        (*page).pd_lsn = pg_sys::PageXLogRecPtr {
            xlogid: (end >> 32) as u32,
            xrecoff: end as u32,
        };
        end
    }
}
