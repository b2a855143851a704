//! Blocked calls: what each waits for, and waking those that a change concerns.
//!
//! A lock may have thousands of waiters, and every hand-over looks at all of them. So a look reads
//! only numbers, and a waiter's names are copied only when a rule gets as far as that waiter.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::{Holder, Micros, Mode, Pid, Role, Ticket, Waiter, Xid};

use super::text::SharedText;
use super::{Board, KeySet, Slot};
use crate::pg::backend;
use crate::pg::process::Process;
use crate::pg::shared::shareable;

/// What a blocked call waits for.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct WaitState {
    /// The mode that it asks for and its ticket, if it is in the lock's wait queue.
    pub queued: Option<(Mode, Ticket)>,
    /// The end of any transaction that touched the lock wakes it. Otherwise it is woken only when
    /// it is first in the queue.
    pub wakes_on_any_change: bool,
    /// Those behind it in the queue may be granted first. It is woken whenever the queue may move,
    /// and so is the first of the others.
    pub lets_others_pass: bool,
    /// The transaction that it waits for outright: another connection's, of the same holder.
    pub transaction: Option<Xid>,
}

/// A copy of one blocked call.
pub struct BlockedCall {
    pub pid: Pid,
    /// Tells this wait from the same backend's next one.
    pub serial: u64,
    pub name: Rc<str>,
    pub holder: Holder,
    pub state: WaitState,
}

/// A call in a wait queue, whose names have not been read.
#[derive(Clone, Copy)]
pub struct QueuePosition {
    pub ticket: Ticket,
    slot: usize,
}

shareable! {
    /// A [`WaitState`] in plain numbers, with the call's lock and holder as hashes.
    #[derive(Default)]
    pub(super) struct Wait {
        is_waiting: bool,
        wakes_on_any_change: bool,
        lets_others_pass: bool,
        is_intent: bool,
        /// Zero unless it waits for a shared hold.
        weight: i32,
        /// Zero unless it waits for a semaphore.
        permits: i32,
        key: u64,
        /// Zero if it is not in the queue.
        ticket: Ticket,
        holder_hash: u64,
        /// Zero if it waits for no transaction outright.
        transaction: Xid,
        serial: u64,
        /// The wall clock when the call began to wait.
        since: Micros,
        role: Role,
    }

    /// The names of a [`Wait`], used under the board's lock.
    pub(super) struct WaitNames {
        lock: SharedText,
        node: SharedText,
        thread: SharedText,
    }
}

impl Wait {
    fn state(&self) -> WaitState {
        let mode = match self.weight {
            _ if self.is_intent => Mode::Intent,
            0 => Mode::Exclusive,
            weight => Mode::shared((self.permits != 0).then_some(self.permits), weight),
        };
        WaitState {
            queued: (self.ticket != 0).then_some((mode, self.ticket)),
            wakes_on_any_change: self.wakes_on_any_change,
            lets_others_pass: self.lets_others_pass,
            transaction: (self.transaction != 0).then_some(self.transaction),
        }
    }

    fn set_state(&mut self, state: WaitState) {
        let (mode, ticket) = state.queued.unwrap_or((Mode::Exclusive, 0));
        self.weight = if mode == Mode::Exclusive {
            0
        } else {
            mode.weight()
        };
        (self.is_intent, self.permits) = (mode == Mode::Intent, mode.permits().unwrap_or(0));
        self.lets_others_pass = state.lets_others_pass;
        (self.ticket, self.wakes_on_any_change) = (ticket, state.wakes_on_any_change);
        self.transaction = state.transaction.unwrap_or(0);
        self.serial += 1;
    }
}

fn hash_of(holder: &Holder) -> u64 {
    let mut hasher = DefaultHasher::new();
    (holder, backend::database()).hash(&mut hasher);
    hasher.finish()
}

impl Board {
    /// Begins this backend's wait, or changes its state. The caller has the lock's mutex.
    pub fn set_wait(&self, name: &str, holder: &Holder, state: WaitState) {
        let (key, holder_hash) = (super::key_of(name), hash_of(holder));
        let mut slots = self.segment.write();
        let wait = &mut slots[self.slot].wait;
        if !wait.is_waiting {
            let names = &self.atomics(self.slot).wait;
            names.lock.set(name);
            names.node.set(&holder.node);
            names.thread.set(&holder.thread);
            (wait.key, wait.holder_hash, wait.role) = (key, holder_hash, holder.role);
            (wait.is_waiting, wait.since) = (true, self.now().wall);
            self.is_waiting.set(true);
            self.header().blocked_calls.fetch_add(1, SeqCst);
        }
        wait.set_state(state);
    }

    /// Ends this backend's wait, if it has one, and wakes the next in the lock's queue.
    pub fn end_wait(&self) {
        if self.is_waiting.get() {
            let left = self.clear_wait(&mut self.segment.write());
            self.wake(&KeySet::EMPTY, &left);
        }
    }

    /// Ends this backend's wait and wakes nobody, after a grant that blocks the next in the queue
    /// for longer than that one will sleep.
    pub fn end_wait_quietly(&self) {
        if self.is_waiting.get() {
            self.clear_wait(&mut self.segment.write());
        }
    }

    /// Ends this backend's wait if all of these waits go on as they were, so that only one of the
    /// members of a deadlock gives up.
    pub fn end_wait_if_unchanged(&self, others: &[&BlockedCall]) -> bool {
        let mut slots = self.segment.write();
        let is_unchanged = |other: &&BlockedCall| {
            slots.iter().any(|Slot { process, wait, .. }| {
                process.pid() == other.pid && wait.is_waiting && wait.serial == other.serial
            })
        };
        if !others.iter().all(is_unchanged) {
            return false;
        }
        let left = self.clear_wait(&mut slots);
        drop(slots);
        self.wake(&KeySet::EMPTY, &left);
        true
    }

    /// Answers with the lock that the backend waited for.
    fn clear_wait(&self, slots: &mut [Slot]) -> KeySet {
        self.is_waiting.set(false);
        let (wait, mut left) = (&mut slots[self.slot].wait, KeySet::EMPTY);
        if std::mem::take(&mut wait.is_waiting) {
            self.header().blocked_calls.fetch_sub(1, SeqCst);
            left.add(wait.key);
        }
        left
    }

    /// How many calls are blocked in the whole server.
    pub fn blocked_call_count(&self) -> usize {
        self.header().blocked_calls.load(SeqCst)
    }

    /// What `pick` makes of the slots of this database's blocked calls, under the board's lock.
    fn collect<T>(&self, mut pick: impl FnMut(usize, &Slot) -> Option<T>) -> Vec<T> {
        if self.blocked_call_count() == 0 {
            return Vec::new();
        }
        let (slots, database) = (self.segment.read(), backend::database());
        let used = slots[..self.slots_used()].iter().enumerate();
        used.filter(|(_, slot)| slot.wait.is_waiting && slot.database == database)
            .filter_map(|(index, slot)| pick(index, slot))
            .collect()
    }

    /// The calls in the wait queues of the locks with this key, in no order.
    pub fn queue(&self, key: u64) -> Vec<QueuePosition> {
        self.collect(|slot, Slot { wait, .. }| {
            let ticket = wait.ticket;
            (wait.key == key && ticket != 0).then_some(QueuePosition { ticket, slot })
        })
    }

    /// The call at this position, if it is still there and waits for the lock of this very name.
    pub fn waiter(&self, position: QueuePosition, name: &str) -> Option<Waiter> {
        let slots = self.segment.read();
        let slot = &slots[position.slot];
        let is_there = slot.wait.is_waiting && slot.wait.ticket == position.ticket;
        let call = is_there.then(|| self.copy(position.slot, slot))?;
        let (mode, ticket) = call.state.queued.filter(|_| *call.name == *name)?;
        Some(Waiter {
            pid: call.pid,
            holder: call.holder,
            mode,
            ticket,
            since: slot.wait.since,
        })
    }

    fn copy(&self, index: usize, slot: &Slot) -> BlockedCall {
        let names = &self.atomics(index).wait;
        BlockedCall {
            pid: slot.process.pid(),
            serial: slot.wait.serial,
            name: names.lock.get(),
            holder: Holder {
                node: names.node.get(),
                thread: names.thread.get(),
                role: slot.wait.role,
            },
            state: slot.wait.state(),
        }
    }

    /// All of this database's blocked calls.
    pub fn blocked_calls(&self) -> Vec<BlockedCall> {
        self.collect(|index, slot| Some(self.copy(index, slot)))
    }

    /// The blocked call of this backend, if it has one.
    pub fn blocked_call_of(&self, pid: Pid) -> Option<BlockedCall> {
        let is_it = |slot: &Slot| slot.process.pid() == pid;
        self.collect(|index, slot| is_it(slot).then(|| self.copy(index, slot)))
            .pop()
    }

    /// The backends that are in a wait queue for this holder, or for one with the same hash.
    pub fn pids_queued_for(&self, holder: &Holder) -> Vec<Pid> {
        let hash = hash_of(holder);
        self.collect(|_, Slot { process, wait, .. }| {
            (wait.holder_hash == hash && wait.ticket != 0).then_some(process.pid())
        })
    }

    /// Wakes the first in the queue of each `freed` lock, and the calls that wait for any change
    /// to a `touched` one.
    pub fn wake(&self, touched: &KeySet, freed: &KeySet) {
        if self.blocked_call_count() == 0 || (*touched == KeySet::EMPTY && *freed == KeySet::EMPTY)
        {
            return;
        }
        let mut heads = Vec::<(u64, Ticket, (usize, Process))>::new();
        let mut chosen = self.collect(|index, Slot { process, wait, .. }| {
            if wait.ticket != 0 && freed.contains(wait.key) {
                if wait.lets_others_pass {
                    return Some((index, *process));
                }
                let this = (wait.key, wait.ticket, (index, *process));
                match heads.binary_search_by_key(&wait.key, |(key, ..)| *key) {
                    Ok(at) if wait.ticket < heads[at].1 => heads[at] = this,
                    Ok(_) => {}
                    Err(at) => heads.insert(at, this),
                }
            }
            (wait.wakes_on_any_change && touched.contains(wait.key)).then_some((index, *process))
        });
        chosen.extend(heads.into_iter().map(|(.., head)| head));
        self.wake_each(chosen);
    }

    /// Wakes the holder's other calls that wait for this lock.
    pub fn wake_holder(&self, key: u64, holder: &Holder) {
        if self.blocked_call_count() > 0 {
            let hash = hash_of(holder);
            self.wake_each(self.collect(|index, Slot { process, wait, .. }| {
                let is_its = wait.key == key && wait.holder_hash == hash;
                (is_its && index != self.slot).then_some((index, *process))
            }));
        }
    }

    pub(super) fn wake_each(&self, chosen: Vec<(usize, Process)>) {
        for (index, process) in chosen {
            self.atomics(index).is_woken.store(true, SeqCst);
            process.wake();
        }
    }

    /// Whether this backend has been woken since it last asked. Its latch cannot tell, because
    /// waiting for a mutex resets the latch.
    pub fn take_wake_up(&self) -> bool {
        self.atomics(self.slot).is_woken.swap(false, SeqCst)
    }
}
