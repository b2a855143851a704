//! The *board*: shared memory through which the backends of one run of the server know of each
//! other, outside any transaction. Each backend that uses beehive has a *slot* on it.
//!
//! Nothing here has to survive a crash, since a crash also ends every connection and the run.

mod bookmarks;
mod clock;
mod connections;
mod databases;
mod failover;
mod followers;
mod guards;
mod key_set;
mod renewals;
mod stalls;
mod text;
mod waiters;

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};

use beehive_rules::{Counter, Micros};

use crate::pg::process::Process;
use crate::pg::shared::{Segment, shareable};
use crate::pg::{self, backend, time};
pub use failover::Promotion;
pub use guards::GuardedTokens;
pub use key_set::KeySet;
pub use renewals::PendingRenewal;
pub use stalls::{Eviction, OpenWrite};
pub use waiters::{BlockedCall, QueuePosition, WaitState};

shareable! {
    struct Header {
        /// The wall clock at the first beehive call.
        created: AtomicI64,
        run: clock::Run,
        /// How many connection ids have been given out.
        connections: AtomicI64,
        /// No slot from this one on has been used.
        slots_used: AtomicUsize,
        blocked_calls: AtomicUsize,
        followers: AtomicUsize,
        guarded_commits: AtomicUsize,
        counters: [AtomicI64; Counter::NAMES.len()],
        marks: Marks,
        databases: databases::Databases,
        renewals: renewals::Directory,
        bookmarks: bookmarks::Bookmarks,
    }

    /// High-water marks.
    pub struct Marks {
        /// The greatest token or ticket that may have been given out.
        pub token: AtomicI64,
        /// The value of a database's token ceiling that `token` is known to account for.
        pub ceiling: AtomicI64,
        /// What was committed before this steady time is on disk.
        pub flushed: AtomicI64,
        /// The end of the latest commit whose wait for the synchronous standby was cut short.
        pub unconfirmed_wal: AtomicU64,
        /// The end of the latest commit that has waited for the streaming standbys.
        pub awaited_wal: AtomicU64,
        /// The end of the latest of those that has given up on one.
        pub left_behind_wal: AtomicU64,
        /// When a standby was last seen connected, on the steady clock.
        pub standby_seen: AtomicI64,
    }

    /// The part of a slot that is behind the board's lock. It is small, since waking a waiter
    /// reads that of every backend.
    #[derive(Default)]
    struct Slot {
        wait: waiters::Wait,
        process: Process,
        database: u32,
        is_following: bool,
        guarded_ranges: usize,
        stall: stalls::Observation,
    }

    /// The rest of a slot. Each field says when it may be read.
    struct SlotAtomics {
        /// The connection's id, or zero while the slot is vacant.
        connection: AtomicI64,
        is_woken: AtomicBool,
        /// The OID of the table that the backend waits for, or zero.
        awaited_table: AtomicU32,
        renewal: renewals::SharedRenewal,
        last_write: stalls::SharedLastWrite,
        guards: guards::Ranges,
        wait: waiters::WaitNames,
        following: followers::Following,
    }
}

/// This backend's view of the shared memory.
pub struct Board {
    segment: Segment<Header, SlotAtomics, Slot>,
    slot: usize,
    /// The index of this backend's database in the header.
    database: usize,
    /// The locks that this connection may be keeping alive.
    kept: RefCell<KeySet>,
    is_waiting: Cell<bool>,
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
            is_waiting: Cell::new(false),
        };
        let _ = (board.header().created).compare_exchange(0, time::wall(), SeqCst, SeqCst);
        let mut slots = board.segment.write();
        let slot = board.occupy(&mut slots);
        let database = board.enter_database(&slots);
        drop(slots);
        (board.slot, board.database) = (slot, database);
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

    pub fn count(&self, counter: Counter) {
        self.header().counters[counter as usize].fetch_add(1, SeqCst);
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
    board.stop_following();
    board.withdraw_guards();
    board.withdraw_renewal();
    board.withdraw_open_write();
    board.end_outage();
    board.vacate();
}
