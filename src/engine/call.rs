//! One call from SQL: its access to the tables, and the writing of what the rules decide.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::RangeInclusive;
use std::rc::Rc;

use beehive_rules::inspection::describe;
use beehive_rules::leases::recall;
use beehive_rules::liveness::{self, Liveness};
use beehive_rules::paths::intent;
use beehive_rules::{
    Change, Holder, Lane, Lock, Micros, Outcome, Plan, Quoted, Refusal, invariants,
};

use super::acquisition::Acquisition;
use super::{keeper, past_holds, transaction};
use crate::board;
use crate::error::{Error, Result};
use crate::pg::table::Access;
use crate::pg::transaction::MayCommit;
use crate::pg::{self, backend, role, time};
use crate::store::events::Loss;
use crate::store::{Annotation, Store, StoredLock};

pub struct Call {
    /// The description and metadata that the call gives for the holds and requests that it writes.
    pub annotation: Annotation,
    /// Why the call forces or recalls a lock.
    pub reason: Option<Rc<str>>,
    /// Whether the call may terminate a backend whose stalled transaction blocks it.
    pub evicts: bool,
    /// Each hold that the call forces gets a line in the server's log.
    pub(super) logs_each_loss: bool,
    /// Set if the call is a procedure's, which commits before each sleep.
    may_commit: Option<MayCommit>,
    access: Access,
    store: OnceCell<Store>,
    /// How many rows the call has added, once it has written anything.
    pub(super) rows_added: Cell<Option<u32>>,
    /// The changes by which the call has ended paths. It removes their intents as soon as it holds
    /// no mutex.
    ended_paths: RefCell<Vec<Change>>,
    /// How many tuples of records the call has added to the histories of jobs.
    pub(super) records_added: Cell<u32>,
    pub(super) acquisition: Acquisition,
}

impl Call {
    /// A call with no check that the transaction may write. Hooks, such as the one at a commit, use
    /// this directly.
    pub(super) fn new(access: Access) -> Self {
        Self {
            annotation: Annotation::default(),
            reason: None,
            evicts: access != Access::Read,
            logs_each_loss: true,
            may_commit: None,
            access,
            store: OnceCell::new(),
            rows_added: Cell::new(None),
            ended_paths: RefCell::default(),
            records_added: Cell::new(0),
            acquisition: Acquisition::default(),
        }
    }

    pub(super) fn note_record(&self) {
        self.rows_added.set(self.rows_added.get().or(Some(0)));
        (self.records_added).set(self.records_added.get().saturating_add(1));
    }

    /// Whether the transaction has written anything, a renewal that is deferred included.
    pub fn has_any_write() -> bool {
        pg::transaction::has_transaction_id() || transaction::has_own_writes()
    }

    /// Lets a procedure's call commit before each sleep. What the transaction has written so far is
    /// committed now, so that this does not depend on whether the call has to wait.
    pub fn begin_committing(&mut self, mut permission: MayCommit) {
        if Self::has_any_write() {
            pg::transaction::between_transactions(&mut permission, || ());
        }
        self.may_commit = Some(permission);
    }

    pub fn store(&self) -> &Store {
        self.store.get_or_init(|| Store::open(self.access))
    }

    /// Closes the table, as before a sleep. It opens again when it is needed.
    pub(super) fn close(&mut self) {
        self.store.take();
    }

    /// Sleeps for the whole of `duration`, with the table closed.
    pub fn delay(&mut self, duration: Micros) {
        if duration > 0 {
            self.close();
            sleep_until(time::monotonic() + duration, || false);
        }
    }

    /// Sleeps until the call is woken, or for `duration` at most. A procedure commits first.
    pub(super) fn sleep(&mut self, duration: Micros) {
        self.close();
        let sleep = || sleep_until(time::monotonic() + duration, || board::get().take_wake_up());
        match &mut self.may_commit {
            Some(permission) => pg::transaction::between_transactions(permission, sleep),
            None => sleep(),
        }
    }

    /// Undoes `work` unless it answers true.
    pub fn all_or_nothing(&mut self, work: impl FnOnce(&mut Self) -> Result<bool>) -> Result<bool> {
        // The table must be closed by the subtransaction that opened it.
        self.close();
        pg::transaction::all_or_nothing(|| {
            let result = work(self);
            self.close();
            result
        })
    }

    /// Has the commit end the pause after a promotion. Answers whether that pause is on.
    pub fn end_pause(&self) -> bool {
        self.store();
        transaction::end_pause_at_commit();
        board::get().clock().quiet_until().is_some()
    }

    /// Runs `work` on the lock, under its mutex.
    pub fn with_lock<T>(&self, name: &str, work: impl FnOnce(&StoredLock) -> T) -> T {
        backend::check_for_interrupts();
        let result = work(&self.store().lock(name));
        self.remove_intents();
        result
    }

    /// Runs `work` on each lock that may have a row in these lanes, in the order of their names.
    pub fn with_each_lock(
        &self,
        lanes: RangeInclusive<Lane>,
        only_jobs: bool,
        mut work: impl FnMut(&StoredLock),
    ) {
        let mut last = Rc::from("");
        loop {
            let names = self.store().names_after(&last, &lanes, only_jobs);
            (names.iter()).for_each(|name| self.with_lock(name, &mut work));
            match names.last() {
                Some(name) => last = name.clone(),
                None => return,
            }
        }
    }

    /// Writes the plan's changes on behalf of `actor`, and gives its answer. None, with nothing
    /// written, if a heartbeat has renewed a stake that the plan would end or recall: the caller
    /// decides again.
    #[must_use]
    pub fn apply<T>(&self, lock: &StoredLock, actor: &Holder, mut plan: Plan<T>) -> Option<T> {
        if !plan.changes.is_empty() {
            if !are_still_expired(lock, &plan) {
                return None;
            }
            if plan.outcome == Outcome::Recalled && !self.prepare_recall(lock, &mut plan.changes) {
                return None;
            }
            liveness::recall::drop_notices(lock, &mut plan.changes);
            if let Err(violation) = invariants::check(lock, &plan.changes) {
                let name = lock.name.into();
                Error::Violation { name, violation }.raise();
            }
            self.acquisition.note(lock, &mut plan);
            transaction::note_plan(lock, actor, &plan);
            past_holds::record_ended(lock, &plan);
            self.rows_added.set(self.rows_added.get().or(Some(0)));
            let is_written_in_place = match plan.restamp() {
                Some((row, stamp)) => lock.restamp(row, stamp),
                None => false,
            };
            if !is_written_in_place {
                (plan.changes.iter()).for_each(|change| self.write(lock, actor, change));
            }
        }
        if let Some(counter) = plan.outcome.counter() {
            board::get().count(counter);
        }
        Some(plan.answer)
    }

    /// Keeps the recalled holds' nodes from sending a heartbeat until `lock` is dropped. False if one
    /// has come since the plan was made.
    #[cold]
    fn prepare_recall(&self, lock: &StoredLock, changes: &mut [Change]) -> bool {
        lock.hold_off_heartbeats(recall::recalled_by(changes).map(|(hold, _)| &*hold.holder.node));
        if let Some(reason) = &self.reason {
            recall::give_reason(changes, reason);
        }
        recall::counts_all_heartbeats(lock, changes)
    }

    /// Removes the intents of the paths that the call has ended. It must hold no mutex.
    #[inline]
    pub(super) fn remove_intents(&self) {
        if !self.ended_paths.borrow().is_empty() {
            (self.ended_paths.take().iter()).for_each(|ending| self.remove_intents_after(ending));
        }
    }

    #[cold]
    fn remove_intents_after(&self, ending: &Change) {
        for removal in intent::removals_after(ending) {
            self.with_lock(removal.ancestor, |lock| {
                let rows = lock.batch(removal.lane, Some(removal.place - 1), 1);
                self.apply(lock, &removal.stake.holder, removal.plan(rows))
            });
        }
    }

    fn write(&self, lock: &StoredLock, actor: &Holder, change: &Change) {
        lock.write(change, &self.annotation);
        if intent::ended_by(change).is_some() {
            self.ended_paths.borrow_mut().push(change.clone());
        }
        if let Change::Insert(_) | Change::Log(..) = change {
            (self.rows_added).set(self.rows_added.get().map(|rows| rows.saturating_add(1)));
        }
        if let Change::Log(event, hold) = change {
            let loss = Loss {
                event: *event,
                name: lock.name,
                loser: &hold.holder.node,
                thread: &hold.holder.thread,
                token: Some(hold.token),
                by: actor,
                reason: self.reason.as_deref(),
            };
            if self.logs_each_loss {
                loss.record();
            } else {
                loss.record_unlogged();
            }
        } else if let Some(written) = change.written() {
            keeper::adopt(lock, written);
        }
    }
}

/// Whether the expired stakes that the plan ends are still expired. It first takes their nodes'
/// mutexes, so that no heartbeat can renew those stakes until `lock` is dropped. Any other node's
/// that the writing needs is taken with them, so that all are taken in their order.
pub(super) fn are_still_expired<T>(lock: &StoredLock, plan: &Plan<T>) -> bool {
    let mut stakes = plan.expired_stakes().peekable();
    if stakes.peek().is_some() {
        lock.hold_off_heartbeats(plan.nodes_read());
    }
    stakes.all(|stake| {
        matches!(
            liveness::of(lock, stake),
            Liveness::Expired | Liveness::Gone
        )
    })
}

/// Returns only while the client is still there, so that no lock is granted to one that has gone.
fn sleep_until(end: Micros, is_woken: impl Fn() -> bool) {
    while !is_woken() && time::monotonic() < end {
        backend::sleep(end - time::monotonic());
    }
    backend::check_connection();
}

/// The error for a refusal, with who holds the lock.
#[cold]
pub(super) fn refused(lock: &StoredLock, caller: &Holder, refusal: Refusal) -> Error {
    let mut holders = describe::holders(lock, lock);
    if refusal == Refusal::Recalled {
        let mut stakes = lock.stakes_of(caller).into_iter();
        return Error::Recalled {
            name: lock.name.into(),
            caller: caller.clone(),
            reason: (stakes.find_map(|hold| liveness::recall::reason(lock.clock(), &hold)))
                .unwrap_or_default(),
            holders,
        };
    }
    let namesakes = (refusal == Refusal::OtherRole).then(|| lock.stakes_of(caller));
    if let Some(other) = namesakes.iter().flatten().next() {
        holders += &role::name_of(other.holder.role).map_or_else(
            || "; that role has been dropped".to_owned(),
            |role| format!("; that role is {}", Quoted(&role)),
        );
    }
    Error::Refused {
        name: lock.name.into(),
        caller: caller.clone(),
        refusal,
        holders,
    }
}
