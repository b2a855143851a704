//! Removing the index entries of dead rows that an old snapshot keeps.
//!
//! While a dump or a replication slot holds a snapshot, the server keeps every dead version of a
//! row and its index entries, and each search of a busy lock would pass over more of them. beehive
//! reads only current versions, so it takes those entries out of its *private* indexes. The rows
//! stay in the table, where the snapshot finds them.
//!
//! A private index is partial, with a condition that every row meets and that no query implies. So
//! the planner never uses it, and `CLUSTER` refuses it: nothing reads it with an old snapshot.
//!
//! Marking the entries as dead would be simpler. But the B-tree's own removal of such entries
//! cancels every query on a standby whose snapshot is older, whatever tables it reads.

use std::ffi::c_int;

use pgrx::pg_sys::{self, BlockNumber, HTSV_Result, ItemPointerData, SnapshotType};

use super::bindings as btree;

/// A scan that has passed over this many entries of dead rows purges the page that it is on.
const DEAD_ENTRIES: u32 = 8;

/// What one scan of a private index has passed over.
#[derive(Default)]
pub(super) struct Purge {
    dead_entries: u32,
    purged_last: Option<BlockNumber>,
}

impl Purge {
    /// The scan's current entry leads to no version that it can see.
    ///
    /// # Safety
    /// `scan` is of a private index, on a primary, and has just looked for its entry's row.
    pub unsafe fn note_dead_entry(&mut self, scan: pg_sys::IndexScanDesc) {
        // SAFETY: as the caller promises. A B-tree's scan has this state.
        unsafe {
            // If no snapshot needs the row, the server removes the entry by itself.
            self.dead_entries += u32::from(!(*scan).kill_prior_tuple);
            let block = (*(*scan).opaque.cast::<btree::BTScanOpaqueData>())
                .currPos
                .currPage;
            // What is left after a purge is this transaction's own deletions.
            if self.dead_entries >= DEAD_ENTRIES && self.purged_last.replace(block) != Some(block) {
                self.dead_entries = 0;
                purge_page((*scan).heapRelation, (*scan).indexRelation, block);
            }
        }
    }
}

/// # Safety
/// `index` is an open private index of the open `table`, and has this block.
unsafe fn purge_page(table: pg_sys::Relation, index: pg_sys::Relation, block: BlockNumber) {
    /// In a leaf's entry, this flag means that it lists several rows.
    const IS_POSTING_LIST: u16 = 0x2000;
    // SAFETY: the page is locked exclusively throughout, as for the B-tree's own removal of entries,
    // which also reads the table's pages meanwhile.
    unsafe {
        let buffer = pg_sys::ReadBuffer(index, block);
        pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as c_int);
        let page = pg_sys::BufferGetPage(buffer);
        let special = (*page.cast::<pg_sys::PageHeaderData>()).pd_special;
        let state = page.add(special.into()).cast::<btree::BTPageOpaqueData>();
        let kind = btree::BTP_LEAF | btree::BTP_DELETED | btree::BTP_HALF_DEAD;
        // Any page but the rightmost begins with its upper bound, which is no entry.
        let first = if (*state).btpo_next == btree::P_NONE {
            1
        } else {
            2
        };
        let is_dead = |offset: &u16| {
            let item = pg_sys::PageGetItem(page, pg_sys::PageGetItemId(page, *offset));
            let entry = &*item.cast::<pg_sys::IndexTupleData>();
            entry.t_info & IS_POSTING_LIST == 0 && is_gone_for_good(table, entry.t_tid)
        };
        let mut dead = Vec::new();
        if u32::from((*state).btpo_flags) & kind == btree::BTP_LEAF {
            dead.extend((first..=pg_sys::PageGetMaxOffsetNumber(page)).filter(is_dead));
        }
        if !dead.is_empty() {
            // By this mark a VACUUM that is under way finds the pages that have split behind it.
            let vacuum_mark = (*state).btpo_cycleid;
            let (offsets, count) = (dead.as_mut_ptr(), dead.len() as c_int);
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                btree::_bt_delitems_vacuum(index, buffer, offsets, count, std::ptr::null_mut(), 0);
            });
            (*state).btpo_cycleid = vacuum_mark;
        }
        pg_sys::UnlockReleaseBuffer(buffer);
    }
}

/// Whether every version in the HOT chain at this address has been deleted by a committed
/// transaction, or was inserted by one that aborted.
///
/// # Safety
/// `table` is open, and the address is from one of its indexes, whose page is locked.
unsafe fn is_gone_for_good(table: pg_sys::Relation, mut address: ItemPointerData) -> bool {
    let mut tuple = pg_sys::HeapTupleData::default();
    let mut any = pg_sys::SnapshotData {
        snapshot_type: SnapshotType::SNAPSHOT_ANY,
        ..Default::default()
    };
    // SAFETY: as the caller promises. The table's page is locked while its tuples are looked at.
    unsafe {
        let block = pgrx::itemptr::item_pointer_get_block_number_no_check(address);
        let buffer = pg_sys::ReadBuffer(table, block);
        pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
        let (mut is_first, mut is_gone) = (true, true);
        while is_gone
            && pg_sys::heap_hot_search_buffer(
                &raw mut address,
                table,
                buffer,
                &raw mut any,
                &raw mut tuple,
                std::ptr::null_mut(),
                std::mem::take(&mut is_first),
            )
        {
            let horizon = pg_sys::FirstNormalTransactionId;
            is_gone = matches!(
                pg_sys::HeapTupleSatisfiesVacuum(&raw mut tuple, horizon, buffer),
                HTSV_Result::HEAPTUPLE_DEAD | HTSV_Result::HEAPTUPLE_RECENTLY_DEAD
            );
        }
        pg_sys::UnlockReleaseBuffer(buffer);
        is_gone
    }
}

/// Whether this is the condition of a private index: `int2ge` of a column and itself, which every
/// row meets. The planner reasons about operators, but not about the functions behind them.
///
/// # Safety
/// `condition` is null or an index's list of conditions.
pub(super) unsafe fn is_private_condition(condition: *mut pg_sys::List) -> bool {
    // SAFETY: as the caller promises. The node is read as what its tag says, and that function has
    // two arguments.
    unsafe {
        let element = |list: *mut pg_sys::List, at| (*(*list).elements.add(at)).ptr_value;
        if condition.as_ref().is_none_or(|list| list.length != 1)
            || !pgrx::is_a(element(condition, 0).cast(), pg_sys::NodeTag::T_FuncExpr)
        {
            return false;
        }
        let call = &*element(condition, 0).cast::<pg_sys::FuncExpr>();
        call.funcid.to_u32() == pg_sys::F_INT2GE
            && pg_sys::equal(element(call.args, 0), element(call.args, 1))
    }
}
