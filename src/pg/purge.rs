//! Removing the index entries of dead rows that the server still keeps.
//!
//! While a dump or a replication slot holds a snapshot, the server keeps every dead tuple of a
//! row and its index entries, and each search of a busy lock would pass over more of them. beehive
//! reads only current tuples, so it takes those entries out of its *private* indexes. The rows
//! stay in the table, where the snapshot finds them.
//!
//! A private index is partial. Its condition is that one generated column has the value that its
//! expression gives. Every row meets that when it is written, but no query implies it, so the
//! planner never uses the index. Before an entry is removed, its tuples are *retired*: that column
//! is overwritten in them, with WAL. So the index has every row that meets its condition, for any
//! snapshot, which is what amcheck verifies. A dump never has a generated column.
//!
//! Marking the entries as dead would be simpler. But the B-tree's own removal of such entries
//! cancels every query on a standby whose snapshot is older, whatever tables it reads. The removal
//! here cancels none, so a standby, which reads by a snapshot, must never search a private index.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::c_int;
use std::ptr::null_mut;

use beehive_rules::RowId;
use pgrx::itemptr::item_pointer_get_both;
use pgrx::pg_sys::{self, BlockNumber, HTSV_Result, ItemPointerData, OffsetNumber, SnapshotType};

use super::catalog::Likeness;
use super::page::Page;
use super::relation::Relation;
use super::row::{id_of, snapshot_of, with_buffer_locked};
use super::table_lock::TableLock;
use super::value::Value;
use super::{bindings, transaction};

/// A scan that has passed over this many entries of dead rows removes them.
const DEAD_ENTRIES: usize = 8;

/// Where in the table an index entry points: at the first tuple of a HOT chain.
type Address = (BlockNumber, OffsetNumber);

/// The entries of dead rows that one scan of a private index has met.
pub(super) struct Purge {
    index: pg_sys::Relation,
    /// The entry that the scan is on: its page in the index, and where it points.
    current: (BlockNumber, Address),
    entries: Vec<(BlockNumber, Address)>,
    has_returned_one: bool,
    /// The scan gives up once it has met this many.
    pub most_entries: usize,
}

/// A tuple that is current for nobody, however the open transactions end.
struct DeadTuple {
    id: RowId,
    /// The command that wrote it, if that was in this transaction.
    own_command: Option<pg_sys::CommandId>,
}

impl Purge {
    pub fn of(index: pg_sys::Relation) -> Self {
        Self {
            index,
            current: Default::default(),
            entries: Vec::new(),
            has_returned_one: false,
            most_entries: usize::MAX,
        }
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= self.most_entries
    }

    /// # Safety
    /// `scan` is of this B-tree, and has just moved to an entry.
    pub unsafe fn arrive(&mut self, scan: pg_sys::IndexScanDesc) {
        // SAFETY: as the caller promises.
        self.current = unsafe {
            let state = (*scan).opaque.cast::<bindings::BTScanOpaqueData>();
            (
                (*state).currPos.currPage,
                item_pointer_get_both((*scan).xs_heaptid),
            )
        };
    }

    /// The current entry leads to no tuple that the scan sees.
    pub fn note_passed(&mut self) {
        self.entries.push(self.current);
    }

    /// The scan returns a dead tuple of the current entry. That costs its caller so much more than
    /// passing over one that a single such entry is worth removing.
    pub fn note_returned(&mut self) {
        self.entries.push(self.current);
        self.has_returned_one = true;
    }

    /// Removes the entries, if that is worth it and needs no wait. The scan must have ended, since
    /// its own pin on a page would prevent that.
    ///
    /// # Safety
    /// The index is an open private index of `table`, and this server is a primary.
    pub unsafe fn finish(&self, table: &Relation) {
        if self.entries.len() < DEAD_ENTRIES && !self.has_returned_one {
            return;
        }
        // Even a reader locks as a writer does. Whoever has shut writers out, as `CREATE INDEX` and
        // amcheck's strictest check do, relies on neither relation changing.
        // SAFETY: the index is open.
        let oids = [table.oid(), unsafe { (*self.index).rd_id }];
        let locks = oids.map(|oid| TableLock::to_write(oid.to_u32()));
        let acquired = Vec::from_iter(locks.iter().map_while(TableLock::try_acquire));
        if acquired.len() == locks.len() {
            for entries in self.entries.chunk_by(|one, next| one.0 == next.0) {
                pgrx::check_for_interrupts!();
                let retired = retire(table, entries.iter().map(|entry| entry.1).collect());
                // SAFETY: as the caller promises, and the scan has been on that block.
                unsafe { remove(table, self.index, entries[0].0, &retired) };
            }
        }
        for (lock, acquired) in locks.iter().zip(acquired) {
            lock.release(acquired);
        }
    }
}

/// Retires each of these chains that no call needs any more, and returns those with their tuples.
fn retire(table: &Relation, addresses: BTreeSet<Address>) -> BTreeMap<Address, Vec<DeadTuple>> {
    let retirement = (table.definition.retirement).expect("the table has private indexes");
    let with_chain = |address| Some((address, dead_chain(table, address)?));
    let mut chains = Vec::from_iter(addresses.into_iter().filter_map(with_chain));
    chains.sort_by_key(|(_, chain)| chain.iter().find_map(|tuple| tuple.own_command));

    let mut staying = HashSet::new();
    let mut retired = BTreeMap::new();
    for (address, chain) in chains {
        let page = Page::read(table, address.0);
        let own = chain.iter().filter(|tuple| tuple.own_command.is_some());
        let likeness = |it: &DeadTuple| (retirement.likeness)(&page.row(it.id, None)?);
        let likenesses = Vec::from_iter(own.map(likeness));
        let is_covered = |it: &Option<Likeness>| it.as_ref().is_some_and(|it| staying.contains(it));
        if !likenesses.iter().all(is_covered) {
            staying.extend(likenesses.into_iter().flatten());
            continue;
        }
        for tuple in &chain {
            if let Some(value) = page
                .row(tuple.id, None)
                .as_ref()
                .and_then(retirement.spoiled)
            {
                page.overwrite(tuple.id, &[(retirement.column, Value::Int8(value))]);
            }
        }
        retired.insert(address, chain);
    }
    retired
}

/// Removes the entries of the retired chains from one page, unless another backend is on it.
///
/// # Safety
/// `index` is an open private index of `table`, and has this block.
unsafe fn remove(
    table: &Relation,
    index: pg_sys::Relation,
    block: BlockNumber,
    retired: &BTreeMap<Address, Vec<DeadTuple>>,
) {
    // VACUUM may have freed the address since, and a new row may have it now.
    let is_retired = |address: Address| {
        retired.get(&address).is_some_and(|known| {
            let is_known = |now: &DeadTuple| known.iter().any(|it| it.id == now.id);
            dead_chain(table, address).is_some_and(|chain| chain.iter().all(is_known))
        })
    };
    if retired.is_empty() {
        return;
    }
    // SAFETY: the page is read and changed under the cleanup lock that `_bt_delitems_vacuum` asks
    // for, and the offsets rise. The B-tree too reads the table while it has such a page locked.
    unsafe {
        let buffer = pg_sys::ReadBuffer(index, block);
        let is_locked = pg_sys::ConditionalLockBufferForCleanup(buffer);
        if !is_locked {
            return pg_sys::ReleaseBuffer(buffer);
        }
        let page = pg_sys::BufferGetPage(buffer);
        let special = (*page.cast::<pg_sys::PageHeaderData>()).pd_special;
        let state = &*page
            .add(special.into())
            .cast::<bindings::BTPageOpaqueData>();
        let kind = bindings::BTP_LEAF | bindings::BTP_DELETED | bindings::BTP_HALF_DEAD;
        let is_leaf = u32::from(state.btpo_flags) & kind == bindings::BTP_LEAF;
        // A running VACUUM finds the pages that split behind it by this mark, which a removal clears.
        let is_marked =
            state.btpo_cycleid != 0 && state.btpo_cycleid == bindings::_bt_vacuum_cycleid(index);
        // Any page but the rightmost begins with its upper bound, which is no entry.
        let first = 1 + u16::from(state.btpo_next != bindings::P_NONE);
        let may_go = |offset: &OffsetNumber| {
            let item = pg_sys::PageGetItem(page, pg_sys::PageGetItemId(page, *offset));
            let entry = &*item.cast::<pg_sys::IndexTupleData>();
            let lists_several_rows = u32::from(entry.t_info) & bindings::INDEX_ALT_TID_MASK != 0;
            !lists_several_rows && is_retired(item_pointer_get_both(entry.t_tid))
        };
        let mut offsets = Vec::new();
        if is_leaf && !is_marked {
            offsets.extend((first..=pg_sys::PageGetMaxOffsetNumber(page)).filter(may_go));
        }
        if !offsets.is_empty() {
            let count = offsets.len() as c_int;
            let offsets = offsets.as_mut_ptr();
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                bindings::_bt_delitems_vacuum(index, buffer, offsets, count, null_mut(), 0);
            });
        }
        pg_sys::UnlockReleaseBuffer(buffer);
    }
}

/// The tuples of the HOT chain that an index entry points at, if all of them are dead.
fn dead_chain(table: &Relation, (block, offset): Address) -> Option<Vec<DeadTuple>> {
    let mut address = ItemPointerData::default();
    pgrx::itemptr::item_pointer_set_all(&mut address, block, offset);
    let mut tuple = pg_sys::HeapTupleData::default();
    let mut any = snapshot_of(SnapshotType::SNAPSHOT_ANY);
    let page = Page::read(table, block);
    // SAFETY: the table is open, and its page is locked while its tuples are looked at. The search
    // takes any offset.
    unsafe {
        with_buffer_locked(page.buffer, pg_sys::BUFFER_LOCK_SHARE, || {
            let mut chain = Vec::new();
            loop {
                let is_found = pg_sys::heap_hot_search_buffer(
                    &raw mut address,
                    table.raw(),
                    page.buffer,
                    &raw mut any,
                    &raw mut tuple,
                    null_mut(),
                    chain.is_empty(),
                );
                if !is_found {
                    return Some(chain);
                }
                chain.push(as_dead(&mut tuple, page.buffer)?);
            }
        })
    }
}

/// # Safety
/// `tuple` is in `buffer`, which is locked.
unsafe fn as_dead(tuple: &mut pg_sys::HeapTupleData, buffer: pg_sys::Buffer) -> Option<DeadTuple> {
    // SAFETY: as the caller promises. The command is read only from this transaction's own tuple.
    unsafe {
        let header = tuple.t_data;
        // Of two parts of a transaction, the one that encloses the other has the earlier XID. So no
        // rollback to a savepoint undoes this deletion and leaves the insertion.
        let is_deleted_by_its_writer = || {
            let fields = (*header).t_choice.t_heap;
            u32::from((*header).t_infomask) & pg_sys::HEAP_XMAX_IS_MULTI == 0
                && transaction::is_own(fields.t_xmin.into_inner())
                && pg_sys::TransactionIdPrecedesOrEquals(fields.t_xmax, fields.t_xmin)
        };
        let horizon = pg_sys::FirstNormalTransactionId;
        let own_command = match pg_sys::HeapTupleSatisfiesVacuum(tuple, horizon, buffer) {
            HTSV_Result::HEAPTUPLE_DEAD | HTSV_Result::HEAPTUPLE_RECENTLY_DEAD => None,
            HTSV_Result::HEAPTUPLE_DELETE_IN_PROGRESS if is_deleted_by_its_writer() => {
                Some(pg_sys::HeapTupleHeaderGetCmin(header))
            }
            _ => return None,
        };
        let id = id_of(tuple);
        Some(DeadTuple { id, own_command })
    }
}
