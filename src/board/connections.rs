//! Connection ids. A `keep_alive` hold stores one, and lasts while that id is on the board.

use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::{ConnectionId, Pid};

use super::Board;
use super::layout::Slot;
use crate::pg::backend;
use crate::pg::process::Process;

/// A connection's id has the number of its slot in these low bits.
const SLOT_BITS: u32 = 20;

impl Board {
    /// This connection's id, which no other connection of this era has.
    pub fn connection(&self) -> ConnectionId {
        self.atomics(self.slot).connection.load(SeqCst)
    }

    /// Gives this backend a slot and an id.
    pub(super) fn occupy(&self, slots: &mut [Slot]) -> usize {
        let is_vacant = |slot: &usize| self.atomics(*slot).connection.load(SeqCst) == 0;
        let slot = (0..slots.len())
            .find(is_vacant)
            .expect("there is a slot for every backend");
        slots[slot] = Slot {
            process: Process::current(),
            database: backend::database(),
            ..Slot::default()
        };
        self.give_new_id(slot);
        self.header().slots_used.fetch_max(slot + 1, SeqCst);
        slot
    }

    fn give_new_id(&self, slot: usize) {
        let number = self.header().connections.fetch_add(1, SeqCst) + 1;
        (self.atomics(slot).connection).store(number << SLOT_BITS | slot as i64, SeqCst);
    }

    fn slot_of(&self, connection: ConnectionId) -> Option<usize> {
        let slot = (connection & ((1 << SLOT_BITS) - 1)) as usize;
        (self.segment.atomic().get(slot)?.connection.load(SeqCst) == connection).then_some(slot)
    }

    pub fn is_connected(&self, connection: ConnectionId) -> bool {
        self.slot_of(connection).is_some()
    }

    pub fn pid_of(&self, connection: ConnectionId) -> Option<Pid> {
        let slots = self.segment.read();
        Some(slots[self.slot_of(connection)?].process.pid())
    }

    /// Terminates the connection and answers with its pid, unless it has gone or is being evicted.
    pub fn evict_keeper(&self, connection: ConnectionId) -> Option<Pid> {
        let mut slots = self.segment.write();
        let slot = &mut slots[self.slot_of(connection)?];
        if std::mem::replace(&mut slot.stall.is_evicted, true) {
            return None;
        }
        slot.process.terminate();
        Some(slot.process.pid())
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
        self.wake(&kept, &kept, &[]);
    }
}
