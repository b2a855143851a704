//! The *board*: shared memory through which the backends of one era of the server know of each
//! other, outside any transaction. Each backend that uses beehive has a *slot* on it.
//!
//! Nothing here has to survive a crash, since a crash also ends every connection and the era.

mod bookmarks;
mod clock;
mod connections;
mod databases;
mod failover;
mod guards;
mod key_set;
mod layout;
mod renewals;
mod stalls;
mod text;
mod waiters;
mod waking;

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::{Counter, Micros, Total};
pub use failover::Promotion;
pub use guards::GuardedTokens;
pub use key_set::KeySet;
pub use layout::{Bell, MOST_BELLS};
use layout::{Header, Marks, Slot, SlotAtomics};
pub use renewals::PendingRenewal;
pub use stalls::{Eviction, OpenWrite};
pub use waiters::{BlockedCall, QueuePosition, Target, WaitState};

use crate::pg::shared::Segment;
use crate::pg::{self, backend, time};

/// This backend's view of the shared memory.
pub struct Board {
    segment: Segment<Header, SlotAtomics, Slot>,
    slot: usize,
    /// The index of this backend's database in the header.
    database: usize,
    /// The locks that this connection may be keeping alive.
    kept: RefCell<KeySet>,
    /// The locks in whose queues this backend may be, while it waits.
    awaited: RefCell<Option<KeySet>>,
}

thread_local!(static BOARD: Cell<Option<&'static Board>> = const { Cell::new(None) });

/// The board, to which this attaches the backend at first use. For use inside a transaction.
pub fn get() -> &'static Board {
    attached().unwrap_or_else(attach)
}

#[cold]
fn attach() -> &'static Board {
    let board = &*Box::leak(Box::new(Board::new()));
    BOARD.set(Some(board));
    board
}

/// The board, if this backend has used it.
pub fn attached() -> Option<&'static Board> {
    BOARD.get()
}

/// The *key* of a lock of this database: the hash by which the board and its mutex know it.
pub fn key_of(name: &str) -> u64 {
    pg::text::hash(name, backend::database().into()).cast_unsigned()
}

/// The key of a node's heartbeats, which is not that of a lock of the same name.
pub fn key_of_node(node: &str) -> u64 {
    !key_of(node)
}

impl Board {
    fn new() -> Self {
        let mut board = Self {
            segment: Segment::attach(detach),
            slot: 0,
            database: 0,
            kept: RefCell::default(),
            awaited: RefCell::default(),
        };
        let _ = (board.header().created).compare_exchange(0, time::wall(), SeqCst, SeqCst);
        let mut slots = board.segment.write();
        let slot = board.occupy(&mut slots);
        let database = board.enter_database(&slots);
        drop(slots);
        board.slot = slot;
        board.database = database;
        board
    }

    fn header(&self) -> &Header {
        self.segment.header()
    }

    fn atomics(&self, slot: usize) -> &SlotAtomics {
        &self.segment.atomic()[slot]
    }

    fn slots_used(&self) -> usize {
        self.header().slots_used.load(SeqCst)
    }

    pub fn marks(&self) -> &Marks {
        &self.header().marks
    }

    /// Counts the changes that spoil a backlog of the job with this key, and of some others.
    pub fn backlog_changes(&self, key: u64) -> &AtomicU64 {
        let counts = &self.header().backlog_changes;
        &counts[key as usize % counts.len()]
    }

    pub fn count(&self, counter: Counter) {
        self.header().counters[counter as usize].fetch_add(1, SeqCst);
    }

    pub fn add(&self, total: Total, time: Micros) {
        let add = |sum: Micros| Some(sum.saturating_add(time));
        let _ = self.header().totals[total as usize].fetch_update(SeqCst, SeqCst, add);
    }

    pub fn total(&self, total: Total) -> Micros {
        self.header().totals[total as usize].load(SeqCst)
    }

    /// When counting began, and the counts in the order of [`Counter::NAMES`].
    pub fn counters(&self) -> (Micros, [i64; Counter::NAMES.len()]) {
        let header = self.header();
        let counts = header.counters.each_ref().map(|count| count.load(SeqCst));
        (header.created.load(SeqCst), counts)
    }
}

/// A backend that is terminated exits without unwinding, so it may have left anything on the board.
fn detach() {
    let Some(board) = BOARD.take() else { return };
    board.end_wait();
    board.withdraw_guards();
    board.withdraw_renewal();
    board.withdraw_open_write();
    board.end_outage();
    board.vacate();
}
