//! Connections that keep a transaction open while they wait for their client.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::stall::{self, Note, Watch};
use beehive_rules::{Micros, Pid};
use bytemuck::Zeroable;

use super::{Board, Slot};
use crate::pg::process::Process;

/// A [`Note`], which a backend writes only while it is not waiting for its client.
#[derive(Zeroable)]
pub struct SharedNote([AtomicI64; 3]);

#[derive(Zeroable)]
pub struct SharedWatch {
    progress: i64,
    since: Micros,
    is_evicted: bool,
}

impl Board {
    /// Notes that this backend has finished a statement, and turns to its client.
    pub fn note_listening(&self) {
        let now = self.now();
        let statement = Process::current().statement().unwrap_or(0);
        let shared = &self.segment.open[self.slot].note.0;
        for (field, value) in shared.iter().zip([statement, now.steady, now.skew()]) {
            field.store(value, SeqCst);
        }
    }

    /// For how long the backend has been waiting for its client, if it is.
    pub fn stalled_for(&self, pid: Pid) -> Option<Micros> {
        self.inspect(pid, |_, stall| stall)
    }

    /// Terminates the backend if it has been waiting for its client for longer than `lease`,
    /// and still runs the transaction in question. Answers that wait, and true to the one caller
    /// that terminates it.
    pub fn evict(
        &self,
        pid: Pid,
        lease: Micros,
        is_still_open: impl FnOnce() -> bool,
    ) -> (Micros, bool) {
        let evict = |slot: &mut Slot, stall| {
            let is_due = stall > lease && !slot.watch.is_evicted && is_still_open();
            if is_due {
                slot.watch.is_evicted = true;
                slot.process.terminate();
            }
            (stall, is_due)
        };
        self.inspect(pid, evict).unwrap_or((0, false))
    }

    /// The backend cannot leave its slot, and so its pid cannot be reused, while `act` runs.
    fn inspect<T>(&self, pid: Pid, act: impl FnOnce(&mut Slot, Micros) -> T) -> Option<T> {
        let mut slots = self.segment.write();
        let mut used = slots[..self.slots_used()].iter_mut().enumerate();
        let (index, slot) = used.find(|(_, slot)| slot.process.pid() == pid)?;
        // The clock comes first, so that a delay in between cannot make the wait seem longer.
        let now = self.now();
        let sighting = slot.process.waiting_for_client()?;
        let shared = self.segment.open[index].note.0.each_ref();
        let [statement, steady, skew] = shared.map(|field| field.load(SeqCst));
        let note = Note {
            statement,
            steady,
            skew,
        };
        let (progress, since) = (slot.watch.progress, slot.watch.since);
        let mut watch = Watch { progress, since };
        let stall = stall::stalled_for(now, sighting, note, &mut watch);
        (slot.watch.progress, slot.watch.since) = (watch.progress, watch.since);
        Some(act(slot, stall))
    }
}
