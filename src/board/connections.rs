//! Connection ids. A `keep_alive` hold stores one, and lasts while that id is on the board.

use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::{ConnectionId, Pid};

use super::{Board, Slot};
use crate::pg::backend;
use crate::pg::process::Process;

/// A connection's id has the number of its slot in these low bits.
const SLOT_BITS: u32 = 20;

impl Board {
    /// This connection's id, which no other connection of this run has.
    pub fn connection(&self) -> ConnectionId {
        self.atomics(self.slot).connection.load(SeqCst)
    }

    /// Gives a backend of this database a slot and an id, unless it has inherited them.
    pub(super) fn occupy(&self, slots: &mut [Slot], process: Process) -> usize {
        let is_inherited = |slot: usize| self.atomics(slot).inherited_pid.load(SeqCst) != 0;
        let own = (0..self.slots_used()).find(|slot| {
            let earlier = slots[*slot].process;
            is_inherited(*slot) && earlier.pid() == process.pid() && earlier.is_alive()
        });
        let vacant = || {
            (0..slots.len()).find(|slot| match is_inherited(*slot) {
                true => !slots[*slot].process.is_alive(),
                false => self.atomics(*slot).connection.load(SeqCst) == 0,
            })
        };
        let slot = own
            .or_else(vacant)
            .expect("there is a slot for every backend");
        slots[slot] = Slot {
            process,
            database: backend::database(),
            ..Slot::default()
        };
        if own.is_none() {
            self.give_new_id(slot);
        }
        self.header().slots_used.fetch_max(slot + 1, SeqCst);
        slot
    }

    fn give_new_id(&self, slot: usize) {
        let number = self.header().connections.fetch_add(1, SeqCst) + 1;
        (self.atomics(slot).connection).store(number << SLOT_BITS | slot as i64, SeqCst);
    }

    /// An id for a backend that kept holds alive under an earlier version of the library. It may
    /// never load this one, and then cannot vacate its slot, so its id lasts while its process does.
    pub fn inherit(&self, process: Process) -> ConnectionId {
        let mut slots = self.segment.write();
        let is_attached = |slot: &usize| {
            let attached = slots[*slot].process;
            attached.pid() == process.pid() && attached.is_alive()
        };
        let slot = (0..self.slots_used()).find(is_attached).unwrap_or_else(|| {
            let slot = self.occupy(&mut slots, process);
            (self.atomics(slot).inherited_pid).store(process.pid().cast_unsigned(), SeqCst);
            slot
        });
        self.atomics(slot).connection.load(SeqCst)
    }

    fn slot_of(&self, connection: ConnectionId) -> Option<usize> {
        let slot = (connection & ((1 << SLOT_BITS) - 1)) as usize;
        (self.segment.atomic().get(slot)?.connection.load(SeqCst) == connection).then_some(slot)
    }

    pub fn is_connected(&self, connection: ConnectionId) -> bool {
        self.slot_of(connection).is_some_and(|slot| {
            self.atomics(slot).inherited_pid.load(SeqCst) == 0
                || self.segment.read()[slot].process.is_alive()
        })
    }

    pub fn pid_of(&self, connection: ConnectionId) -> Option<Pid> {
        let slots = self.segment.read();
        Some(slots[self.slot_of(connection)?].process.pid())
    }

    /// Has this lock's waiters woken when the connection's id ends.
    pub fn keep(&self, key: u64) {
        self.kept.borrow_mut().add(key);
    }

    /// Gives the connection another id, which ends the holds that it keeps.
    pub fn start_over(&self) {
        self.give_new_id(self.slot);
        self.wake_waiters_of_kept();
    }

    pub(super) fn vacate(&self) {
        let mut slots = self.segment.write();
        slots[self.slot] = Slot::default();
        self.atomics(self.slot).connection.store(0, SeqCst);
        drop(slots);
        self.wake_waiters_of_kept();
    }

    fn wake_waiters_of_kept(&self) {
        let kept = self.kept.take();
        self.wake(&kept, &kept);
    }
}
