//! What the caller's transaction owes when it ends: guards to check, a flush, waiters to wake.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::durability::{self, Commit, Flush};
use beehive_rules::{Counter, Holder, Lock, Micros, Plan, Token, describe, guard};

use super::Session;
use super::sleep::RECHECK;
use crate::board::{self, Names};
use crate::error::{Error, Result};
use crate::pg::hooks;
use crate::pg::table::Access;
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
    guards: BTreeMap<Token, Guard>,
    has_published_guards: bool,
    skipped_flush: Option<SkippedFlush>,
    /// The steady time before a commit that will be flushed.
    flushing_since: Option<Micros>,
}

impl State {
    fn concerned_by_rollback(&self) -> Names {
        if self.has_heartbeat {
            Names::ALL
        } else {
            self.touched
        }
    }
}

struct Guard {
    name: Rc<str>,
    holder: Holder,
    made_in: SubId,
    /// This transaction has ended the hold itself, so nobody else can have.
    ended_in: Option<SubId>,
}

thread_local! {
    // An error may end the backend without unwinding, so no borrow spans a call that can raise one.
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    STATE.with_borrow_mut(|state| work(state.get_or_insert_default()))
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
    let sub = transaction::subtransaction();
    with_state(|state| {
        if plan.flush == Flush::Optional && plan.counter != Some(Counter::RowsCleaned) {
            state.renewed.get_or_insert(lock.clock().now.steady);
        }
        state.has_heartbeat |= plan.counter == Some(Counter::Heartbeats);
        state.touched = state.touched.with(lock.key);
        for change in &plan.changes {
            if change.may_admit_within(RECHECK) {
                state.freed = state.freed.with(lock.key);
            }
            if let Some(guard) = change.ends().and_then(|token| state.guards.get_mut(&token)) {
                guard.ended_in.get_or_insert(sub);
            }
        }
    });
}

/// Ties the transaction to a hold.
pub fn add_guard(name: Rc<str>, holder: Holder, token: Token) {
    let guard = Guard {
        name,
        holder,
        made_in: transaction::subtransaction(),
        ended_in: None,
    };
    with_state(|state| {
        state.guards.entry(token).or_insert(guard);
    });
}

pub fn is_guarded() -> bool {
    with_state(|state| !state.guards.is_empty())
}

pub(super) fn before_commit() -> Result<()> {
    if STATE.with_borrow(Option::is_some) {
        check_guards()?;
        choose_flush();
    }
    Ok(())
}

/// Whoever ends a hold looks for its token on the board, under the lock's mutex. So a hold that
/// stands after its token has been published goes on standing until the commit can be seen.
fn check_guards() -> Result<()> {
    let mut guards = with_state(|state| std::mem::take(&mut state.guards));
    guards.retain(|_, guard| guard.ended_in.is_none());
    if guards.is_empty() {
        return Ok(());
    }
    with_state(|state| state.has_published_guards = true);
    board::get().publish_guards(&Vec::from_iter(guards.keys().copied()));
    for key in guards.values().map(|guard| board::key_of(&guard.name)) {
        with_state(|state| {
            (state.touched, state.freed) = (state.touched.with(key), state.freed.with(key));
        });
    }

    let session = Session::new(Access::Read);
    guards
        .into_iter()
        .try_for_each(|(token, Guard { name, holder, .. })| {
            session.with_lock(&name, |lock| {
                if guard::still_stands(lock, &holder, token) {
                    return Ok(());
                }
                board::get().count(Counter::GuardFailures);
                Err(Error::GuardFailed {
                    name: name.clone(),
                    caller: holder,
                    holders: transaction::with_snapshot(|| describe::holders(lock, lock)),
                })
            })
        })
}

fn choose_flush() {
    own_wal_begins();
    let board = board::get();
    let Some(commit) = with_state(|state| {
        state.first_write.map(|_| Commit {
            flush: state.flush,
            renewed: state.renewed,
            flushed: board.marks().flushed.load(SeqCst),
            has_other_writes: state.has_other_writes,
            has_synchronous_standby: transaction::has_synchronous_standby(),
        })
    }) else {
        return;
    };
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
    let is_involved = |state: &State| state.first_write.is_some() || !state.guards.is_empty();
    if STATE.with_borrow(|state| state.as_ref().is_some_and(is_involved)) {
        return Err(Error::Prepare);
    }
    Ok(())
}

pub(super) fn after_end(is_committed: bool) {
    let (state, Some(board)) = (STATE.take(), board::attached()) else {
        return;
    };
    // A procedure keeps its place across its commits.
    if !is_committed {
        board.stand_up(true);
    }
    let Some(state) = state else { return };
    if state.has_published_guards {
        board.withdraw_guards();
    }
    if let Some(since) = state.flushing_since.filter(|_| is_committed) {
        board.marks().flushed.fetch_max(since, SeqCst);
    }
    if !is_committed {
        board.wake(&state.concerned_by_rollback(), &state.touched);
    } else if state.touched != Names::NONE {
        board.wake(&state.touched, &state.freed);
    }
}

pub(super) fn after_rollback_of(sub: SubId) {
    let names = STATE.with_borrow_mut(|state| {
        let state = state.as_mut()?;
        state.first_write.take_if(|first| *first >= sub);
        state.guards.retain(|_, guard| {
            guard.ended_in.take_if(|ended| *ended >= sub);
            guard.made_in < sub
        });
        Some((state.concerned_by_rollback(), state.touched))
    });
    if let (Some((concerned, touched)), Some(board)) = (names, board::attached()) {
        board.stand_up(true);
        board.wake(&concerned, &touched);
    }
}
