//! Blocked calls, and what each waits for.
//!
//! A lock may have thousands of waiters, and every hand-over looks at all of them. So a look reads
//! only numbers, and a waiter's names are copied only when a rule gets as far as that waiter.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::{Holder, Mode, Pid, Ticket, Waiter, Xid, paths};

use super::layout::{SharedWait, Slot};
use super::{Board, KeySet};
use crate::pg::backend;

/// What the name is that a call waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Lock,
    /// The call is in the queues of the path and of each ancestor, and sleeps at one of those.
    Path,
    /// The call follows the locks under a prefix.
    Prefix,
    /// The call attends to a node. It is in no queue, though the node's requests are.
    Node,
}

/// What a blocked call waits for.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct WaitState {
    /// The length of the name of the lock at which it sleeps, which begins the name that it wants.
    pub at: usize,
    /// For a path, its ticket at the locks at which it does not sleep.
    pub path_ticket: Option<Ticket>,
    /// The mode that it asks for and its ticket, if it is in that lock's wait queue.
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

impl BlockedCall {
    /// The lock at which the call sleeps.
    pub fn lock(&self) -> &str {
        self.name.get(..self.state.at).unwrap_or(&self.name)
    }
}

/// A call in a wait queue, whose names have not been read.
#[derive(Clone, Copy)]
pub struct QueuePosition {
    pub ticket: Ticket,
    /// Set for a call that may be in this queue for a path, and sleeps at another lock.
    pub sleeps_elsewhere: Option<Pid>,
    slot: usize,
}

impl SharedWait {
    /// Whether the call may be in this lock's queue for a path.
    pub(super) fn may_span(&self, key: u64) -> bool {
        self.path_ticket != 0 && self.path_bits & 1 << (key % 64) != 0
    }

    fn state(&self) -> WaitState {
        let mode = match self.weight {
            _ if self.is_intent => Mode::Intent,
            0 => Mode::Exclusive,
            weight => Mode::shared((self.permits != 0).then_some(self.permits), weight),
        };
        WaitState {
            at: self.at,
            path_ticket: (self.path_ticket != 0).then_some(self.path_ticket),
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
        self.is_intent = mode == Mode::Intent;
        self.permits = mode.permits().unwrap_or(0);
        self.at = state.at;
        self.ticket = ticket;
        self.path_ticket = state.path_ticket.unwrap_or(0);
        self.lets_others_pass = state.lets_others_pass;
        self.wakes_on_any_change = state.wakes_on_any_change;
        self.transaction = state.transaction.unwrap_or(0);
        self.serial += 1;
    }
}

pub(super) fn hash_of(holder: &Holder) -> u64 {
    let mut hasher = DefaultHasher::new();
    (holder, backend::database()).hash(&mut hasher);
    hasher.finish()
}

impl Board {
    /// Begins this backend's wait, or changes its state.
    pub fn set_wait(&self, target: Target, name: &str, holder: &Holder, state: WaitState) {
        let key = match target {
            Target::Node => super::key_of_node(name),
            _ => super::key_of(&name[..state.at]),
        };
        let ancestors = paths::ancestors(name).filter(|_| target == Target::Path);
        let keys = Vec::from_iter(ancestors.chain([name]).map(super::key_of));
        let mut slots = self.segment.write();
        let wait = &mut slots[self.slot].wait;
        // The call may have been woken as the first in a queue, which another now is.
        let steps_aside = wait.key != key || (state.lets_others_pass && !wait.lets_others_pass);
        let passed_on = (wait.is_waiting && steps_aside).then_some(wait.key);
        if !wait.is_waiting {
            let names = &self.atomics(self.slot).wait;
            names.name.set(name);
            names.node.set(&holder.node);
            names.thread.set(&holder.thread);
            names.changed.set("");
            wait.is_waiting = true;
            wait.is_following = target == Target::Prefix;
            wait.is_attending = target == Target::Node;
            wait.path_bits = keys.iter().fold(0, |bits, key| bits | 1 << (key % 64));
            wait.holder_hash = hash_of(holder);
            wait.role = holder.role;
            wait.since = self.now().wall;
            let queues = keys
                .into_iter()
                .filter(|_| matches!(target, Target::Lock | Target::Path));
            self.awaited.replace(Some(queues.collect()));
            self.count_of(wait).fetch_add(1, SeqCst);
        }
        wait.key = key;
        wait.set_state(state);
        drop(slots);
        self.wake(&KeySet::EMPTY, &KeySet::from_iter(passed_on), &[]);
    }

    fn count_of(&self, wait: &SharedWait) -> &AtomicUsize {
        match wait.is_following {
            true => &self.header().followers,
            false => &self.header().blocked_calls,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.awaited.borrow().is_some()
    }

    /// Ends this backend's wait, if it has one, and wakes the next in each of its queues.
    pub fn end_wait(&self) {
        if self.is_waiting() {
            let left = self.clear_wait(&mut self.segment.write());
            self.wake(&KeySet::EMPTY, &left, &[]);
        }
    }

    /// Ends this backend's wait and wakes nobody, after a grant that blocks the next in the queue
    /// for longer than that one will sleep.
    pub fn end_wait_quietly(&self) {
        if self.is_waiting() {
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
        self.wake(&KeySet::EMPTY, &left, &[]);
        true
    }

    /// Answers with the locks that the backend waited for.
    fn clear_wait(&self, slots: &mut [Slot]) -> KeySet {
        let wait = &mut slots[self.slot].wait;
        if wait.is_waiting {
            wait.is_waiting = false;
            self.count_of(wait).fetch_sub(1, SeqCst);
        }
        let mut left = self.awaited.take().unwrap_or_default();
        let bells = std::mem::take(&mut slots[self.slot].bells);
        bells
            .iter()
            .filter(|it| it.ticket != 0)
            .for_each(|bell| left.add(bell.key));
        left
    }

    /// How many calls are blocked in the whole server, other than followers.
    pub fn blocked_call_count(&self) -> usize {
        self.header().blocked_calls.load(SeqCst)
    }

    /// What `pick` makes of the slots of this database's calls that wait, under the board's lock.
    pub(super) fn pick_waiting<T>(
        &self,
        mut pick: impl FnMut(usize, &Slot) -> Option<T>,
    ) -> Vec<T> {
        let database = backend::database();
        let slots = self.segment.read();
        let used = slots[..self.slots_used()].iter().enumerate();
        used.filter(|(_, slot)| slot.wait.is_waiting && slot.database == database)
            .filter_map(|(index, slot)| pick(index, slot))
            .collect()
    }

    /// [`Self::pick_waiting`] for the calls that wait for one lock or path.
    fn collect<T>(&self, mut pick: impl FnMut(usize, &Slot) -> Option<T>) -> Vec<T> {
        if self.blocked_call_count() == 0 {
            return Vec::new();
        }
        self.pick_waiting(|index, slot| {
            let is_for_a_lock = !slot.wait.is_following && !slot.wait.is_attending;
            is_for_a_lock.then(|| pick(index, slot))?
        })
    }

    /// The calls that may be in the wait queue of the lock with this key, in no order.
    pub fn queue(&self, key: u64) -> Vec<QueuePosition> {
        self.collect(|slot, Slot { wait, process, .. }| {
            let (ticket, sleeps_elsewhere) = match wait.key == key && wait.ticket != 0 {
                true => (wait.ticket, None),
                false => (
                    wait.may_span(key).then_some(wait.path_ticket)?,
                    Some(process.pid()),
                ),
            };
            Some(QueuePosition {
                ticket,
                sleeps_elsewhere,
                slot,
            })
        })
    }

    /// The call at this position, if it is still there and is in the queue of this very name.
    pub fn waiter(&self, position: QueuePosition, name: &str) -> Option<Waiter> {
        let QueuePosition {
            ticket,
            slot: index,
            ..
        } = position;
        let slots = self.segment.read();
        let slot = &slots[index];
        let is_there = [slot.wait.ticket, slot.wait.path_ticket].contains(&ticket);
        let call = (slot.wait.is_waiting && is_there).then(|| self.copy(index, slot))?;
        let mode = match (call.state.queued, call.state.path_ticket) {
            (Some((mode, _)), _) if call.lock() == name => mode,
            (_, Some(_)) if *call.name == *name => Mode::Exclusive,
            (_, Some(_)) if paths::ancestors(&call.name).any(|it| it == name) => Mode::Intent,
            _ => return None,
        };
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
            name: names.name.get(),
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
}
