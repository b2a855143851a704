//! What the caller's transaction owes when it ends: guards to check, a flush, waiters to wake.

use std::cell::RefCell;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::durability::{self, Commit, Flush};
use beehive_rules::{Change, Counter, Lock, Micros, Plan};

use super::guards;
use super::sleep::RECHECK;
use crate::board::{self, Names};
use crate::error::{Error, Result};
use crate::pg::hooks;
use crate::pg::transaction::{self, SkippedFlush, SubId};
use crate::store::StoredLock;

#[derive(Default)]
struct State {
    /// The subtransaction of the first write that has not been rolled back.
    first_write: Option<SubId>,
    flush: Flush,
    /// The steady time of the first renewal whose flush is optional.
    renewed: Option<Micros>,
    /// Where the WAL stood after beehive's latest work.
    own_wal_end: u64,
    has_other_writes: bool,
    touched: Names,
    /// The locks whose queue may move once this commits.
    freed: Names,
    /// An uncommitted heartbeat keeps locks that it does not know the names of.
    has_heartbeat: bool,
    skipped_flush: Option<SkippedFlush>,
    /// The steady time before a commit that will be flushed.
    flushing_since: Option<Micros>,
}

impl State {
    fn touch(&mut self, key: u64, is_freed: bool) {
        self.touched.add(key);
        if is_freed {
            self.freed.add(key);
        }
    }

    fn concerned_by_rollback(&self) -> &Names {
        if self.has_heartbeat {
            &Names::ALL
        } else {
            &self.touched
        }
    }
}

thread_local! {
    // An error may end the backend without unwinding, so no borrow spans a call that can raise one.
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    STATE.with_borrow_mut(|state| work(state.get_or_insert_default()))
}

fn has_own_writes() -> bool {
    STATE.with_borrow(|state| state.as_ref().is_some_and(|it| it.first_write.is_some()))
}

pub(super) fn own_wal_begins() {
    with_state(|state| state.has_other_writes |= transaction::wal_position() != state.own_wal_end);
}

pub(super) fn own_wal_ends() {
    with_state(|state| state.own_wal_end = transaction::wal_position());
}

/// Notes a write that concerns no lock's queue.
pub(super) fn note_write(flush: Flush) {
    let sub = transaction::subtransaction();
    hooks::call_after_message();
    with_state(|state| {
        state.first_write.get_or_insert(sub);
        state.flush = state.flush.max(flush);
    });
}

pub(super) fn note_changes<T>(lock: &StoredLock, plan: &Plan<T>) {
    note_write(plan.flush);
    if guards::exist() {
        guards::note(&plan.changes);
    }
    let may_admit = |change: &Change| change.may_admit_within(RECHECK);
    with_state(|state| {
        if plan.flush == Flush::Optional && plan.counter != Some(Counter::RowsCleaned) {
            state.renewed.get_or_insert(lock.clock().now.steady);
        }
        state.has_heartbeat |= plan.counter == Some(Counter::Heartbeats);
        state.touch(lock.key, plan.changes.iter().any(may_admit));
    });
}

pub(super) fn before_commit() -> Result<()> {
    if guards::exist() {
        guards::check(|key| with_state(|state| state.touch(key, true)))?;
    }
    if has_own_writes() {
        choose_flush();
    }
    Ok(())
}

fn choose_flush() {
    own_wal_begins();
    let board = board::get();
    let commit = with_state(|state| Commit {
        flush: state.flush,
        renewed: state.renewed,
        flushed: board.marks().flushed.load(SeqCst),
        has_other_writes: state.has_other_writes,
        has_synchronous_standby: transaction::has_synchronous_standby(),
    });
    let clock = board.clock();
    match durability::at_commit(&clock, &commit) {
        Flush::Optional => with_state(|state| state.skipped_flush = Some(SkippedFlush::begin())),
        Flush::AsConfigured => {}
        Flush::Required => {
            transaction::force_flush();
            with_state(|state| state.flushing_since = Some(clock.now.steady));
        }
    }
}

/// A prepared transaction has no backend to evict, to hold off a takeover, or to wake a waiter.
pub(super) fn before_prepare() -> Result<()> {
    if has_own_writes() || guards::exist() {
        return Err(Error::Prepare);
    }
    Ok(())
}

pub(super) fn after_end(is_committed: bool) {
    if guards::exist() {
        guards::withdraw();
    }
    let (state, Some(board)) = (STATE.take(), board::attached()) else {
        return;
    };
    // A procedure keeps its place across its commits.
    if !is_committed {
        board.stand_up(true);
    }
    let Some(state) = &state else { return };
    if !is_committed {
        return board.wake(state.concerned_by_rollback(), &state.touched);
    }
    if let Some(since) = state.flushing_since {
        board.marks().flushed.fetch_max(since, SeqCst);
    }
    board.wake(&state.touched, &state.freed);
}

pub(super) fn after_rollback_of(sub: SubId) {
    guards::after_rollback_of(sub);
    let names = STATE.with_borrow_mut(|state| {
        let state = state.as_mut()?;
        state.first_write.take_if(|first| *first >= sub);
        Some((*state.concerned_by_rollback(), state.touched))
    });
    if let (Some((concerned, touched)), Some(board)) = (names, board::attached()) {
        board.stand_up(true);
        board.wake(&concerned, &touched);
    }
}
