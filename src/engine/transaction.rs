//! The work that is due when the caller's transaction ends: guards to check, a renewal to write, a
//! flush, and waiters to wake.

use std::cell::RefCell;

use beehive_rules::durability::Flush;
use beehive_rules::failover::{Exposure, Policy};
use beehive_rules::follow::{self, ChangedNames};
use beehive_rules::{Holder, Lock, Outcome, Plan};

use super::commit::{Committing, Writes};
use super::patience::RECHECK_BEHIND;
use super::{guards, keeper, standbys};
use crate::board::{self, KeySet};
use crate::error::{Error, Result};
use crate::pg::hooks::{self, End};
use crate::pg::transaction::{self, SubId};
use crate::settings::{self, DEFAULT_LEASE};
use crate::store::{StoredLock, failover, renewal};

#[derive(Default)]
struct State {
    /// The subtransaction of the first write that has not been rolled back.
    first_write: Option<SubId>,
    writes: Writes,
    /// The locks that the transaction has changed or guarded.
    touched: KeySet,
    /// The touched locks whose queue may move once the transaction commits.
    freed: KeySet,
    /// The touched locks whose followers must be told once the transaction commits.
    changed: ChangedNames,
    /// The transaction has sent a heartbeat. That keeps holds alive whose names it does not know,
    /// so any lock's waiters may be waiting for the transaction.
    has_heartbeat: bool,
    /// The subtransaction in which `beehive_end_quiet` was called.
    ends_pause: Option<SubId>,
    committing: Option<Committing>,
}

impl State {
    fn touch(&mut self, key: u64, is_freed: bool) {
        self.touched.add(key);
        if is_freed {
            self.freed.add(key);
        }
    }

    /// The locks whose waiters may be waiting for this transaction.
    fn awaited(&self) -> &KeySet {
        if self.has_heartbeat {
            &KeySet::ALL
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

pub(super) fn has_own_writes() -> bool {
    STATE.with_borrow(|state| state.as_ref().is_some_and(|it| it.first_write.is_some()))
}

/// Whether beehive's work before the commit is done, so that it would miss a further write.
pub(super) fn is_committing() -> bool {
    STATE.with_borrow(|state| state.as_ref().is_some_and(|it| it.committing.is_some()))
}

/// Notes a write that concerns no lock's queue.
pub(super) fn note_write(flush: Flush) {
    let sub = transaction::subtransaction();
    hooks::call_after_message();
    with_state(|state| {
        state.first_write.get_or_insert(sub);
        state.writes.flush = state.writes.flush.max(flush);
    });
}

/// Notes a plan that is about to be written on behalf of `actor`.
pub(super) fn note_plan<T>(lock: &StoredLock, actor: &Holder, plan: &Plan<T>) {
    note_write(plan.outcome.flush());
    if guards::exist() {
        guards::note(&plan.changes);
    }
    // Publishes the lease by which the transaction may be evicted. Cleanup has no such lease, and
    // an intent is written along with a claim, whose plan publishes it.
    if !matches!(
        plan.outcome,
        Outcome::CleanedUp | Outcome::IntentAdded | Outcome::IntentRemoved
    ) {
        let rows = (plan.changes.iter()).flat_map(|change| [change.removed(), change.written()]);
        let own = rows
            .flatten()
            .filter(|row| row.is_claim() && row.holder == *actor);
        let is_forced = plan.outcome == Outcome::Forced;
        let lease = own.map(|claim| claim.lease).max().filter(|_| !is_forced);
        let lease = lease.unwrap_or_else(|| DEFAULT_LEASE.duration());
        board::get().publish_open_write(lock.name, &actor.node, lease, is_forced);
    }
    expose(|exposure, policy| exposure.add_changes(policy, lock, &plan.changes));
    with_state(|state| {
        if plan.outcome.relies_on_grace() {
            state.writes.renewed.get_or_insert(lock.clock().now.steady);
        }
        state.has_heartbeat |= matches!(plan.outcome, Outcome::Heartbeat(_));
        state.touch(lock.key, plan.wakes_waiters(RECHECK_BEHIND));
        if follow::concerns_followers(lock.clock(), plan) {
            state.changed.add(lock.name);
        }
    });
}

/// Adds to what the transaction promises that a lagging standby would not honour.
pub(super) fn expose(add: impl FnOnce(&mut Exposure, &Policy)) {
    let mut exposure = with_state(|state| state.writes.exposure);
    add(&mut exposure, &settings::failover_policy());
    with_state(|state| state.writes.exposure = exposure);
}

pub(super) fn end_pause_at_commit() {
    note_write(Flush::Required);
    let sub = transaction::subtransaction();
    with_state(|state| {
        state.ends_pause.get_or_insert(sub);
    });
}

pub(super) fn before_commit() -> Result<()> {
    // This may wait, so it comes before the guards, whose check holds up takeovers.
    if has_own_writes() {
        standbys::raise_ceiling(&with_state(|state| state.writes.exposure))?;
    }
    if guards::exist() {
        guards::check(|key| with_state(|state| state.touch(key, true)))?;
    } else if !has_own_writes() {
        return Ok(());
    }
    if with_state(|state| state.ends_pause.is_some()) {
        failover::record_end_of_pause();
    }
    renewal::write_deferred();
    let committing = Committing::begin(with_state(|state| state.writes), guards::exist());
    with_state(|state| state.committing = Some(committing));
    Ok(())
}

/// Refuses `PREPARE TRANSACTION` after a write or a guard. A prepared transaction has no backend to
/// evict, to hold off a takeover, or to wake a waiter.
pub(super) fn before_prepare() -> Result<()> {
    if has_own_writes() || guards::exist() {
        return Err(Error::Prepare);
    }
    Ok(())
}

pub(super) fn after_end(end: End, written_in_place: Option<u64>) {
    let mut state = STATE.take();
    let committing = state.as_mut().and_then(|state| state.committing.take());
    if let Some(committing) = committing.filter(|_| end == End::Commit) {
        committing.finish(written_in_place);
    }
    if guards::exist() {
        guards::withdraw();
    }
    let Some(board) = board::attached() else {
        return;
    };
    keeper::after_transaction();
    // A procedure keeps its place in the queue across its commits.
    if end == End::Abort {
        board.end_wait();
        board.stop_following();
    }
    let Some(state) = state else { return };
    renewal::after_transaction();
    board.withdraw_open_write();
    match end {
        End::Commit if state.ends_pause.is_some() => {
            board.reopen();
            board.failover().end_pause();
            board.wake(&KeySet::ALL, &KeySet::ALL);
            board.tell_followers(&state.changed);
        }
        End::Commit => {
            board.wake(&state.touched, &state.freed);
            board.tell_followers(&state.changed);
        }
        End::Abort => board.wake(state.awaited(), &state.touched),
    }
}

pub(super) fn after_rollback_of(sub: SubId) {
    guards::after_rollback_of(sub);
    renewal::after_rollback_of(sub);
    let keys = STATE.with_borrow_mut(|state| {
        let state = state.as_mut()?;
        state.first_write.take_if(|first| *first >= sub);
        state.ends_pause.take_if(|made_in| *made_in >= sub);
        Some((*state.awaited(), state.touched))
    });
    if let (Some((awaited, touched)), Some(board)) = (keys, board::attached()) {
        if !has_own_writes() {
            board.withdraw_open_write();
        }
        board.end_wait();
        board.wake(&awaited, &touched);
    }
}
