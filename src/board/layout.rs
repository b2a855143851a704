//! All that is in shared memory. It starts as zeros.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};

use beehive_rules::{Counter, Micros, Role, Ticket, Total, Xid};

use super::failover::Failover;
use super::text::SharedText;
use crate::pg::process::Process;
use crate::pg::shared::shareable;

/// Past this many, a database that nobody is connected to is forgotten, and opens again at its
/// next call.
pub(super) const MOST_DATABASES: usize = 4096;
pub(super) const BOOKMARKS: usize = 8192;
pub(super) const BUCKETS: usize = 1024;
/// How many renewals can be pending among the locks of one bucket. They fill one cache line.
pub(super) const BUCKET_SIZE: usize = 16;
/// For how many locks a call that attends to a node can be woken.
pub const MOST_BELLS: usize = 16;
pub(super) const MOST_RANGES: usize = 32;

/// The first and last token of each range, used under the board's lock. Up to [`MOST_RANGES`]
/// tokens have a range each. Past that, a range also covers other tokens, which only delays them.
pub(super) type Ranges = [[AtomicI64; 2]; MOST_RANGES];

shareable! {
    pub(super) struct Header {
        /// The wall clock at the first beehive call.
        pub created: AtomicI64,
        pub era: Era,
        /// How many connection ids have been given out.
        pub connections: AtomicI64,
        /// No slot from this one on has been used.
        pub slots_used: AtomicUsize,
        pub blocked_calls: AtomicUsize,
        pub followers: AtomicUsize,
        pub guarded_commits: AtomicUsize,
        pub counters: [AtomicI64; Counter::NAMES.len()],
        pub totals: [AtomicI64; Total::ALL.len()],
        pub marks: Marks,
        pub databases: Databases,
        pub renewals: Directory,
        pub bookmarks: Bookmarks,
        /// How often the backlogs of the jobs with each remainder of a key have been spoiled.
        pub backlog_changes: [AtomicU64; 256],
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
    pub(super) struct Slot {
        pub wait: SharedWait,
        pub process: Process,
        pub database: u32,
        pub guarded_ranges: usize,
        pub stall: Observation,
        pub bells: [Bell; MOST_BELLS],
    }

    /// The rest of a slot. Each field says when it may be read.
    pub(super) struct SlotAtomics {
        /// The connection's id, or zero while the slot is vacant.
        pub connection: AtomicI64,
        pub is_woken: AtomicBool,
        /// The OID of the table that the backend waits for, or zero.
        pub awaited_table: AtomicU32,
        pub renewal: SharedRenewal,
        pub last_write: SharedLastWrite,
        pub guards: Ranges,
        pub wait: WaitNames,
    }

    /// It is set once, by the first call after the server has opened for writes.
    pub(super) struct Era {
        /// Odd and random, so that no other era on any host has it. It is set last.
        pub id: AtomicI64,
        pub opened: AtomicI64,
        pub monotonic_when_opened: AtomicI64,
        /// Zero if the server has never been a standby.
        pub promoted: AtomicI64,
    }

    pub(super) struct Databases {
        pub all: [Database; MOST_DATABASES],
    }

    pub(super) struct Database {
        pub oid: AtomicU32,
        /// The file that the lock table was in when it opened. Zero if it has yet to open.
        pub table_file: AtomicU32,
        /// How many calls are waiting for one of the tables.
        pub blocked_calls: AtomicU32,
        /// On the steady clock.
        pub opened: AtomicI64,
        /// It is loaded each time the table opens in another file.
        pub failover: Failover,
    }

    pub(super) struct Bookmarks {
        pub all: [Bookmark; BOOKMARKS],
    }

    /// Several locks share each, so its two words may be of different rows, and then lead nowhere.
    pub(super) struct Bookmark {
        /// The top bits of the lock's key, and the row's address.
        pub row: AtomicU64,
        /// The transaction that made the row, and the buffer that it was in.
        pub check: AtomicU64,
    }

    /// For each bucket of keys, one more than each slot that has a pending renewal there, or zeros.
    pub(super) struct Directory {
        pub buckets: [[AtomicU32; BUCKET_SIZE]; BUCKETS],
    }

    /// A backend writes this only while it has the mutex that `key` names.
    pub(super) struct SharedRenewal {
        /// Odd while a renewal is pending. It goes up as one begins and as it ends.
        pub count: AtomicU32,
        pub row_creator: AtomicU32,
        pub key: AtomicU64,
        pub row_address: AtomicU64,
        /// The fields of a `PendingRenewal`.
        pub old: [AtomicI64; 2],
        pub new: [AtomicI64; 2],
    }

    /// What a backend says of its writes. It changes this only while it is not waiting for its
    /// client, and others act on it only while it is.
    pub(super) struct SharedLastWrite {
        /// The fields of a `LastWrite`.
        pub ended: [AtomicI64; 3],
        /// The fields of an `OpenWrite`. The lease is zero if the transaction has written nothing.
        pub lease: AtomicI64,
        pub acts_for_others: AtomicBool,
        pub name: SharedText,
        pub node: SharedText,
    }

    /// What contenders have seen of a backend.
    #[derive(Default)]
    pub(super) struct Observation {
        /// The fields of a `ProgressSeen`. `since` is zero if nobody has looked yet.
        pub progress: i64,
        pub since: Micros,
        pub is_evicted: bool,
    }

    /// A `WaitState` in plain numbers, with the call's lock and holder as hashes.
    #[derive(Default)]
    pub(super) struct SharedWait {
        pub is_waiting: bool,
        pub is_following: bool,
        pub is_attending: bool,
        pub wakes_on_any_change: bool,
        pub lets_others_pass: bool,
        pub is_intent: bool,
        /// Zero unless it waits for a shared hold.
        pub weight: i32,
        /// Zero unless it waits for a semaphore.
        pub permits: i32,
        pub at: usize,
        /// Of the lock at which it sleeps.
        pub key: u64,
        /// Zero if it is not in that lock's queue.
        pub ticket: Ticket,
        /// Zero unless it is in the queues of a path.
        pub path_ticket: Ticket,
        /// For the path and each ancestor, the bit that its key gives modulo 64.
        pub path_bits: u64,
        pub holder_hash: u64,
        /// Zero if it waits for no transaction outright.
        pub transaction: Xid,
        pub serial: u64,
        /// The wall clock when the call began to wait.
        pub since: Micros,
        pub role: Role,
    }

    /// A *bell* has a call that attends to a node woken for one of the node's requests.
    #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Bell {
        pub(super) key: u64,
        /// Zero if it is unused.
        pub(super) ticket: Ticket,
        pub(super) wakes_on_any_change: bool,
        pub lets_others_pass: bool,
    }

    /// The names of a `SharedWait`, used under the board's lock.
    pub(super) struct WaitNames {
        pub name: SharedText,
        pub node: SharedText,
        pub thread: SharedText,
        /// For a follower, the names that have changed since it last looked.
        pub changed: SharedText,
    }
}
