//! Connections that keep a transaction open while they wait for their client, and their eviction.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use beehive_rules::liveness::stall::{self, LastWrite, ProgressSeen};
use beehive_rules::{Micros, Pid};

use super::Board;
use super::layout::Slot;
use crate::pg::backend;
use crate::pg::process::Process;

/// Of the writes of an open transaction, the one with the longest lease. A call that is kept from
/// the table cannot read the rows, and goes by this.
pub struct OpenWrite {
    pub pid: Pid,
    pub name: Rc<str>,
    pub node: Rc<str>,
    pub lease: Micros,
    /// The transaction has ended other holders' stakes, whose leases are not its own.
    pub acts_for_others: bool,
}

/// What came of an attempt to evict a backend.
pub enum Eviction {
    /// This call has terminated the backend, which had stalled for this long.
    Done(Micros),
    /// The backend has stalled for only this long, or another call has terminated it.
    NotDue(Micros),
}

impl Board {
    pub fn publish_open_write(&self, name: &str, node: &str, lease: Micros, acts_for_others: bool) {
        let shared = &self.atomics(self.slot).last_write;
        let longest = shared.lease.load(Relaxed);
        if acts_for_others || longest == 0 {
            shared.acts_for_others.store(acts_for_others, Relaxed);
        }
        if lease > longest {
            shared.name.set(name);
            shared.node.set(node);
            shared.lease.store(lease, Release);
        }
    }

    pub fn has_open_write(&self) -> bool {
        self.atomics(self.slot).last_write.lease.load(Relaxed) > 0
    }

    pub fn withdraw_open_write(&self) {
        self.atomics(self.slot).last_write.lease.store(0, Release);
    }

    /// The open transactions of this database that have changed a lock.
    pub fn open_writes(&self) -> Vec<OpenWrite> {
        let slots = self.segment.read();
        let read = |index| self.open_write(index, &slots[index]);
        (0..self.slots_used()).filter_map(read).collect()
    }

    pub fn open_write_of(&self, pid: Pid) -> Option<OpenWrite> {
        let slots = self.segment.read();
        let index = (0..self.slots_used()).find(|index| slots[*index].process.pid() == pid)?;
        self.open_write(index, &slots[index])
    }

    fn open_write(&self, index: usize, slot: &Slot) -> Option<OpenWrite> {
        let shared = &self.atomics(index).last_write;
        let lease = shared.lease.load(Acquire);
        (lease > 0 && slot.database == backend::database()).then(|| OpenWrite {
            pid: slot.process.pid(),
            name: shared.name.get(),
            node: shared.node.get(),
            lease,
            acts_for_others: shared.acts_for_others.load(Relaxed),
        })
    }

    /// Records that this backend has finished a statement that wrote, and turns to its client.
    pub fn note_end_of_write(&self) {
        let now = self.now();
        let statement = Process::current().statement().unwrap_or(0);
        let shared = &self.atomics(self.slot).last_write.ended;
        for (field, value) in shared.iter().zip([statement, now.steady, now.skew()]) {
            field.store(value, Release);
        }
    }

    /// For how long the backend has been waiting for its client, if it is.
    pub fn stalled_for(&self, pid: Pid) -> Option<Micros> {
        self.observe(pid, |_, _, stall| stall)
    }

    /// Terminates the backend if it has been waiting for its client for longer than `allowance`,
    /// and the transaction in question is still open. `is_open` must not take the board's lock.
    pub fn evict(&self, pid: Pid, allowance: Micros, is_open: impl FnOnce() -> bool) -> Eviction {
        self.evict_if(pid, |_, stall| stall > allowance && is_open())
    }

    /// As [`Self::evict`], for the transaction of an [`OpenWrite`], by that write's lease.
    pub fn evict_writer(&self, write: &OpenWrite) -> Eviction {
        let lease = |slot| self.atomics(slot).last_write.lease.load(Acquire);
        self.evict_if(write.pid, |slot, stall| {
            lease(slot) == write.lease && stall > write.lease
        })
    }

    fn evict_if(&self, pid: Pid, is_due: impl FnOnce(usize, Micros) -> bool) -> Eviction {
        let evict = |index, slot: &mut Slot, stall| {
            if slot.stall.is_evicted || !is_due(index, stall) {
                return Eviction::NotDue(stall);
            }
            slot.stall.is_evicted = true;
            slot.process.terminate();
            Eviction::Done(stall)
        };
        self.observe(pid, evict).unwrap_or(Eviction::NotDue(0))
    }

    /// Runs `act` with the backend's slot and its stall, if it is waiting for its client. The
    /// backend cannot leave its slot meanwhile, so its pid cannot be given to another process.
    fn observe<T>(&self, pid: Pid, act: impl FnOnce(usize, &mut Slot, Micros) -> T) -> Option<T> {
        let mut slots = self.segment.write();
        let mut used = slots[..self.slots_used()].iter_mut().enumerate();
        let (index, slot) = used.find(|(_, slot)| slot.process.pid() == pid)?;
        // The clock comes first, so that a delay in between cannot make the stall seem longer.
        let now = self.now();
        let activity = slot.process.waiting_for_client()?;
        let shared = self.atomics(index).last_write.ended.each_ref();
        let [statement, steady, skew] = shared.map(|field| field.load(Acquire));
        let last_write = LastWrite {
            statement,
            steady,
            skew,
        };
        let progress = slot.stall.progress;
        let since = slot.stall.since;
        let mut seen = (since != 0).then_some(ProgressSeen { progress, since });
        let stall = stall::stalled_for(now, activity, last_write, &mut seen);
        let seen = seen.unwrap_or_default();
        slot.stall.progress = seen.progress;
        slot.stall.since = seen.since;
        Some(act(index, slot, stall))
    }
}
