//! Firing a table's `AFTER ... FOR EACH ROW` triggers for a direct write.
//!
//! beehive has no row triggers of its own. Tools such as pg_repack add one to follow a table while
//! they copy it, and a write that did not fire it would be missing from the copy.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, HeapTuple, ItemPointerData};

use super::bindings;
use super::relation::Relation;
use super::report::keeping_errors;

/// What has just been written.
pub(super) enum Write {
    Insert(HeapTuple),
    Update(ItemPointerData, HeapTuple),
    Delete(ItemPointerData),
}

/// Whether the table has a trigger that a direct write fires. One on `TRUNCATE` does not count.
pub(super) fn has_any(table: &Relation) -> bool {
    // SAFETY: the relation is open, and its description of triggers is null or valid.
    unsafe { (*table.raw()).trigdesc.as_ref() }.is_some_and(|has| {
        has.trig_insert_after_row || has.trig_update_after_row || has.trig_delete_after_row
    })
}

/// # Safety
/// The write has just been made to this table, and its indexes.
pub(super) unsafe fn fire(table: &Relation, write: Write) {
    if !has_any(table) {
        return;
    }
    let table = table.raw();
    let none = null_mut::<u8>();
    // SAFETY: the steps by which the server's logical replication fires triggers. The executor's
    // state is freed here, or with the current memory context after an error.
    unsafe {
        // A trigger's lock on a sequence outlasts a rollback to a savepoint, so the table's must too.
        // Otherwise a tool could lock the table, and then wait for that sequence in a deadlock.
        let owner =
            (&raw mut pg_sys::CurrentResourceOwner).replace(pg_sys::TopTransactionResourceOwner);
        pg_sys::LockRelationOid((*table).rd_id, pg_sys::RowExclusiveLock as pg_sys::LOCKMODE);
        pg_sys::CurrentResourceOwner = owner;

        let state = pg_sys::CreateExecutorState();
        let target = pg_sys::palloc0(size_of::<pg_sys::ResultRelInfo>()).cast();
        pg_sys::InitResultRelInfo(target, table, 0, null_mut(), 0);
        let slot_of = |tuple: HeapTuple| {
            let kind = &raw const pg_sys::TTSOpsHeapTuple;
            let slot = pg_sys::ExecInitExtraTupleSlot(state, (*table).rd_att, kind);
            pg_sys::ExecStoreHeapTuple(tuple, slot, false)
        };
        pg_sys::AfterTriggerBeginQuery();
        match write {
            Write::Insert(new) => {
                pg_sys::ExecARInsertTriggers(state, target, slot_of(new), none.cast(), none.cast());
            }
            Write::Update(mut old, new) => pg_sys::ExecARUpdateTriggers(
                state,
                target,
                none.cast(),
                none.cast(),
                &raw mut old,
                none.cast(),
                slot_of(new),
                none.cast(),
                none.cast(),
                false,
            ),
            Write::Delete(mut old) => {
                let old = &raw mut old;
                pg_sys::ExecARDeleteTriggers(state, target, old, none.cast(), none.cast(), false);
            }
        }
        keeping_errors(|| bindings::AfterTriggerEndQuery(state));
        pg_sys::ExecCloseResultRelations(state);
        pg_sys::ExecResetTupleTable((*state).es_tupleTable, false);
        pg_sys::FreeExecutorState(state);
    }
}
