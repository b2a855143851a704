//! What the backends of one run of the server know of each other, outside any transaction.
//!
//! Nothing here has to survive a crash: a crash also ends every connection and the run.

mod bookmarks;
mod clock;
mod guards;
mod sleepers;
mod stalls;

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};

use beehive_rules::{Counter, Micros, Pid};
use bytemuck::Zeroable;

use crate::pg::process::Process;
use crate::pg::shared::Segment;
use crate::pg::{backend, text, time};
pub use bookmarks::Bookmark;
pub use sleepers::{Names, Posture, Sleeper};

/// A connection's id has its slot in these low bits.
const SLOT_BITS: u32 = 20;

#[derive(Zeroable)]
struct Header {
    created: AtomicI64,
    run: clock::Run,
    connections: AtomicI64,
    /// No slot from this one on has been used.
    slots_used: AtomicUsize,
    sleepers: AtomicUsize,
    guarded_commits: AtomicUsize,
    counters: [AtomicI64; Counter::NAMES.len()],
    marks: Marks,
    bookmarks: bookmarks::Bookmarks,
}

/// High-water marks.
#[derive(Zeroable)]
pub struct Marks {
    /// The greatest token or ticket that may have been given out.
    pub token: AtomicI64,
    /// The value of a database's token ceiling that `token` is known to account for.
    pub ceiling: AtomicI64,
    /// What was committed before this steady time is on disk.
    pub flushed: AtomicI64,
}

/// The part of a slot that needs no lock.
#[derive(Zeroable)]
struct OpenSlot {
    /// Zero while the slot is vacant.
    connection: AtomicI64,
    is_woken: AtomicBool,
    note: stalls::SharedNote,
}

#[derive(Zeroable)]
struct Slot {
    process: Process,
    watch: stalls::SharedWatch,
    guards: guards::Ranges,
    wait: sleepers::Wait,
}

/// This backend's view of the shared memory.
pub struct Board {
    segment: Segment<Header, OpenSlot, Slot>,
    slot: usize,
    /// An id that no other connection of this run has.
    pub connection: i64,
    /// The locks that this connection may be keeping alive.
    kept: RefCell<Names>,
    is_sitting: Cell<bool>,
}

thread_local!(static BOARD: Cell<Option<&'static Board>> = const { Cell::new(None) });

/// For use inside a transaction.
pub fn get() -> &'static Board {
    attached().unwrap_or_else(attach)
}

#[cold]
fn attach() -> &'static Board {
    let board = &*Box::leak(Box::new(Board::new()));
    BOARD.set(Some(board));
    board
}

pub fn attached() -> Option<&'static Board> {
    BOARD.get()
}

/// What a lock of this database is known by on the board, and its mutex.
pub fn key_of(name: &str) -> u64 {
    text::hash(name, backend::database().into()).cast_unsigned()
}

impl Board {
    fn new() -> Self {
        // The number is that of the layout. Two layouts in one run would not see each other.
        let segment = Segment::<Header, OpenSlot, Slot>::attach(c"beehive board 1", detach);
        let header = segment.header;
        let _ = header
            .created
            .compare_exchange(0, time::wall(), SeqCst, SeqCst);

        let mut slots = segment.write();
        let mut open = segment.open.iter();
        let slot = open.position(|slot| slot.connection.load(SeqCst) == 0);
        let slot = slot.expect("there is a slot for every backend");
        let connection = (header.connections.fetch_add(1, SeqCst) + 1) << SLOT_BITS | slot as i64;
        slots[slot] = Slot {
            process: Process::current(),
            ..Slot::zeroed()
        };
        segment.open[slot].connection.store(connection, SeqCst);
        header.slots_used.fetch_max(slot + 1, SeqCst);
        drop(slots);

        Self {
            segment,
            slot,
            connection,
            kept: RefCell::default(),
            is_sitting: Cell::new(false),
        }
    }

    fn header(&self) -> &Header {
        self.segment.header
    }

    fn slots_used(&self) -> usize {
        self.header().slots_used.load(SeqCst)
    }

    pub fn marks(&self) -> &Marks {
        &self.header().marks
    }

    fn slot_of(&self, connection: i64) -> Option<usize> {
        let slot = (connection & ((1 << SLOT_BITS) - 1)) as usize;
        (self.segment.open.get(slot)?.connection.load(SeqCst) == connection).then_some(slot)
    }

    pub fn is_connected(&self, connection: i64) -> bool {
        self.slot_of(connection).is_some()
    }

    pub fn pid_of(&self, connection: i64) -> Option<Pid> {
        let slots = self.segment.read();
        Some(slots[self.slot_of(connection)?].process.pid())
    }

    /// Has this lock's waiters woken when the connection ends.
    pub fn keep(&self, key: u64) {
        self.kept.borrow_mut().add(key);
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

fn detach() {
    let Some(board) = BOARD.take() else { return };
    board.stand_up(true);
    board.withdraw_guards();
    {
        let mut slots = board.segment.write();
        slots[board.slot].process = Process::zeroed();
        board.segment.open[board.slot].connection.store(0, SeqCst);
    }
    let kept = board.kept.take();
    board.wake(&kept, &kept);
}
