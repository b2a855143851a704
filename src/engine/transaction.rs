//! What the caller's transaction has done so far, for the work that is due at its end.

use std::cell::RefCell;

use beehive_rules::failover::{Exposure, Policy};
use beehive_rules::inspection::follow::{self, ChangedNames};
use beehive_rules::{Flush, Holder, Lock, Outcome, Plan};

use super::commit::{Committing, Writes};
use super::guards;
use super::patience::RECHECK_BEHIND;
use crate::board::{self, KeySet};
use crate::pg::hooks;
use crate::pg::transaction::{self, SubId};
use crate::settings::{self, DEFAULT_LEASE};
use crate::store::StoredLock;

#[derive(Default)]
pub(super) struct State {
    /// The subtransaction of the first write that has not been rolled back.
    pub first_write: Option<SubId>,
    pub writes: Writes,
    /// The locks that the transaction has changed or guarded.
    pub touched: KeySet,
    /// The touched locks whose queue may move once the transaction commits.
    pub freed: KeySet,
    /// The touched locks whose followers must be told once the transaction commits.
    pub changed: ChangedNames,
    /// The transaction has sent a heartbeat. That keeps holds alive whose names it does not know,
    /// so any lock's waiters may be waiting for the transaction.
    pub has_heartbeat: bool,
    /// The subtransaction in which `beehive_end_quiet` was called.
    pub ends_pause: Option<SubId>,
    pub committing: Option<Committing>,
}

impl State {
    pub fn touch(&mut self, key: u64, is_freed: bool) {
        self.touched.add(key);
        if is_freed {
            self.freed.add(key);
        }
    }

    /// The locks whose waiters may be waiting for this transaction.
    pub fn awaited(&self) -> &KeySet {
        if self.has_heartbeat {
            &KeySet::ALL
        } else {
            &self.touched
        }
    }
}

thread_local! {
    // An error may end the backend without unwinding, so no borrow spans a call that can raise one.
    pub(super) static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

pub(super) fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> T {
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
    // an intent is written along with a stake, whose plan publishes it.
    if !matches!(
        plan.outcome,
        Outcome::CleanedUp | Outcome::IntentAdded | Outcome::IntentRemoved
    ) {
        let rows = (plan.changes.iter()).flat_map(|change| [change.removed(), change.written()]);
        let own = rows
            .flatten()
            .filter(|row| row.is_stake() && row.holder == *actor);
        let is_forced = matches!(plan.outcome, Outcome::Forced | Outcome::Recalled);
        let lease = own.map(|stake| stake.lease).max().filter(|_| !is_forced);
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
        for node in plan.nodes_with_news() {
            state.touched.add(board::key_of_node(node));
        }
        if follow::concerns_followers(lock.clock(), plan) {
            state.changed.add(lock.name);
        }
    });
}

pub(super) fn exposure() -> Exposure {
    with_state(|state| state.writes.exposure)
}

/// Adds to what the transaction promises that a lagging standby would not honour.
pub(super) fn expose(add: impl FnOnce(&mut Exposure, &Policy)) {
    let mut exposure = exposure();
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
