//! One call from SQL: its access to the tables, and the writing of what the rules decide.

use std::cell::{Cell, OnceCell};
use std::ops::RangeInclusive;
use std::rc::Rc;

use beehive_rules::describe::{self, Quoted};
use beehive_rules::{Change, Counter, Event, Holder, Lane, Lock, Plan, Refusal};

use super::access::{self, Level};
use super::{cleanup, keeper, transaction};
use crate::board;
use crate::error::{Error, Result};
use crate::pg::table::Access;
use crate::pg::{self, backend, report, role};
use crate::store::{Remarks, Store, StoredLock, events};

pub struct Session {
    /// What the call gives for the holds and requests that it writes.
    pub remarks: Remarks,
    /// Why the call forces a lock.
    pub reason: Option<Rc<str>>,
    /// The call is a procedure's, and commits before each sleep.
    pub(super) commits: bool,
    /// The call is a contender, which may have a stalled transaction in its way terminated.
    pub evicts: bool,
    access: Access,
    store: OnceCell<Store>,
    /// How many rows the call has added, once it has written anything.
    inserted: Cell<Option<u32>>,
}

impl Session {
    /// A session that checks nothing.
    pub(super) fn new(access: Access) -> Self {
        Self {
            remarks: Remarks::default(),
            reason: None,
            commits: false,
            evicts: access != Access::Read,
            access,
            store: OnceCell::new(),
            inserted: Cell::new(None),
        }
    }

    pub fn reading<T>(work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        access::require(Some(Level::Monitor))?;
        work(&mut Self::new(Access::Read))
    }

    /// Work that does write also takes a step of the cleanup.
    pub fn writing<T>(level: Level, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        access::require(Some(level))?;
        access::require_writable()?;
        let mut session = Self::new(Access::Write);
        let result = work(&mut session)?;
        if let Some(inserted) = session.inserted.get() {
            cleanup::step_if_due(&session, inserted);
        }
        Ok(result)
    }

    /// Something other than a call has added a row to this lock.
    pub fn note_row(name: &str) {
        Self::new(Access::Read).with_lock(name, |lock| lock.note_company());
    }

    /// For a procedure. What its caller has written is committed now, and not only if it has to wait.
    pub fn begin_committing(&mut self) {
        self.commits = true;
        if pg::transaction::has_written() {
            pg::transaction::between_transactions(|| ());
        }
    }

    pub fn store(&self) -> &Store {
        self.store.get_or_init(|| {
            transaction::own_wal_begins();
            Store::open(self.access)
        })
    }

    /// Closes the table, as before a sleep. It opens again when it is needed.
    pub(super) fn close(&mut self) {
        if self.store.take().is_some() {
            transaction::own_wal_ends();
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

    /// Runs `work` on the lock, under its mutex.
    pub fn with_lock<T>(&self, name: &str, work: impl FnOnce(&StoredLock) -> T) -> T {
        backend::check_for_interrupts();
        backend::with_scratch_memory(|| work(&self.store().lock(name)))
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
            let next = || self.store().names_after(&last, &lanes, only_jobs);
            let names = backend::with_scratch_memory(next);
            names
                .iter()
                .for_each(|name| self.with_lock(name, &mut work));
            match names.last() {
                Some(name) => last = name.clone(),
                None => return,
            }
        }
    }

    /// Writes the plan's changes on behalf of `actor`, and gives its answer.
    pub fn apply<T>(&self, lock: &StoredLock, actor: &Holder, plan: Plan<T>) -> T {
        if !plan.changes.is_empty() {
            transaction::note_changes(lock, &plan);
        }
        for change in &plan.changes {
            lock.write(change, &self.remarks);
            let added = u32::from(matches!(change, Change::Insert(_) | Change::Log(..)));
            (self.inserted).set(Some(self.inserted.get().unwrap_or(0).saturating_add(added)));
            if let Change::Log(event, hold) = change {
                self.log(
                    *event,
                    lock.name,
                    &hold.holder.node,
                    actor,
                    self.reason.as_deref(),
                );
            } else if let Some(written) = change.written() {
                keeper::adopt(lock, written);
            }
        }
        if let Some(counter) = plan.counter {
            board::get().count(counter);
        }
        plan.answer
    }

    #[cold]
    pub(super) fn log(
        &self,
        event: Event,
        name: &str,
        loser: &str,
        by: &Holder,
        reason: Option<&str>,
    ) {
        events::record(event, name, loser, by, reason);
        board::get().count(match event {
            Event::Takeover => Counter::Takeovers,
            Event::ForceUnlock => Counter::ForcedUnlocks,
            Event::Eviction => Counter::Evictions,
        });
        // A takeover is ordinary contention, which leaves the server's log alone.
        if event != Event::Takeover {
            let (name, loser, event) = (Quoted(name), Quoted(loser), event.word());
            let role = role::name_of(by.role).unwrap_or_default();
            let why = reason.map_or(String::new(), |reason| format!(": {}", Quoted(reason)));
            report::log(format!(
                "beehive {event} of node {loser} on lock {name} by {by} as role {}{why}",
                Quoted(&role)
            ));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.close();
        }
    }
}

#[cold]
pub(super) fn refused(lock: &StoredLock, caller: &Holder, refusal: Refusal) -> Error {
    let mut holders = describe::holders(lock, lock);
    let namesakes = (refusal == Refusal::OtherRole).then(|| lock.claims_of(caller));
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
