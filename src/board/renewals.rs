//! *Pending renewals*: plain renewals and heartbeats that are on the board in place of a new row
//! tuple, until their transaction ends. `store/renewal.rs` says why.
//!
//! Such a transaction may have no XID. So that others can wait for it and evict it all the same,
//! its renewal has a number, which the rules take for the transaction's id.

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU32};

use beehive_rules::{Micros, Pid, RowId, Xid};

use super::Board;
use super::layout::{BUCKET_SIZE, BUCKETS};
use crate::pg::process;

/// A renewal's number has its slot in these low bits, and a count above the bits of a real XID.
const SLOT_BITS: u32 = 32;

/// The stamp that one tuple of a row is to get.
#[derive(Clone, Copy)]
pub struct PendingRenewal {
    pub row: RowId,
    /// The steady and the wall clock of the committed stamp. The row itself loses those before the
    /// renewal's transaction has ended, while that waits for the disk or a standby.
    pub old: [Micros; 2],
    pub new: [Micros; 2],
}

impl Board {
    fn bucket(&self, key: u64) -> &[AtomicU32; BUCKET_SIZE] {
        &self.header().renewals.buckets[key as usize % BUCKETS]
    }

    /// Publishes this backend's one pending renewal, or a later stamp for it. Answers false if the
    /// key's bucket is full.
    pub fn publish_renewal(&self, key: u64, renewal: PendingRenewal) -> bool {
        let shared = &self.atomics(self.slot).renewal;
        shared.key.store(key, Release);
        shared.row_address.store(renewal.row.address, Release);
        shared.row_creator.store(renewal.row.creator, Release);
        let store = |fields: &[AtomicI64; 2], times: [Micros; 2]| {
            (fields.iter().zip(times)).for_each(|(field, time)| field.store(time, Release));
        };
        store(&shared.new, renewal.new);
        if shared.count.load(SeqCst) % 2 == 1 {
            return true;
        }
        store(&shared.old, renewal.old);
        let own = self.slot as u32 + 1;
        let stake = |entry: &AtomicU32| entry.compare_exchange(0, own, SeqCst, SeqCst).is_ok();
        let is_listed = self.bucket(key).iter().any(stake);
        shared.count.fetch_add(is_listed.into(), SeqCst);
        is_listed
    }

    pub fn withdraw_renewal(&self) {
        let shared = &self.atomics(self.slot).renewal;
        if shared.count.load(SeqCst) % 2 == 1 {
            shared.count.fetch_add(1, SeqCst);
            let mut entries = self.bucket(shared.key.load(SeqCst)).iter();
            if let Some(own) = entries.find(|entry| entry.load(SeqCst) == self.slot as u32 + 1) {
                own.store(0, SeqCst);
            }
        }
    }

    /// The renewals that are pending under this key, whose mutex the caller has, each with its
    /// number and whether it is this backend's own.
    ///
    /// They must be read before the rows. A renewal that is not here by then has been written or
    /// rolled back, and none can begin until the mutex is free.
    pub fn pending_renewals(&self, key: u64) -> Vec<(Xid, bool, PendingRenewal)> {
        let slots = self.bucket(key).iter();
        let slots = slots.filter_map(|entry| entry.load(SeqCst).checked_sub(1));
        let read = |slot: u32| {
            let shared = &self.atomics(slot as usize).renewal;
            let count = shared.count.load(SeqCst);
            let renewal = PendingRenewal {
                row: RowId {
                    address: shared.row_address.load(SeqCst),
                    creator: shared.row_creator.load(SeqCst),
                },
                old: shared.old.each_ref().map(|time| time.load(SeqCst)),
                new: shared.new.each_ref().map(|time| time.load(SeqCst)),
            };
            let is_pending = count % 2 == 1
                && shared.key.load(SeqCst) == key
                && shared.count.load(SeqCst) == count;
            let number = Xid::from(count) << SLOT_BITS | Xid::from(slot);
            is_pending.then_some((number, slot as usize == self.slot, renewal))
        };
        slots.filter_map(read).collect()
    }

    /// Whether the transaction that the rules know by this id is still open.
    pub fn is_open(&self, xid: Xid) -> bool {
        match (xid >> SLOT_BITS) as u32 {
            0 => process::is_running(xid as u32),
            count => self.atomics(xid as u32 as usize).renewal.count.load(SeqCst) == count,
        }
    }

    /// The backend that runs that transaction, while it is open.
    pub fn pid_running(&self, xid: Xid) -> Option<Pid> {
        match xid >> SLOT_BITS {
            0 => process::running(xid as u32),
            _ => {
                let slots = self.segment.read();
                self.is_open(xid)
                    .then(|| slots[xid as u32 as usize].process.pid())
            }
        }
    }
}
