//! Reading one lock's rows, under its mutex.

mod write;

use std::cell::{Cell, OnceCell};

use beehive_rules::describe::Phrasing;
use beehive_rules::{Clock, Entry, Holder, Lane, Lock, Micros, Token, Waiter};

use super::{Store, entries, tokens};
use crate::board::{self, Bookmark};
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::pinned::Location;
use crate::pg::scan::{Key, Scan, View};
use crate::pg::value::Value;
use crate::pg::{backend, process, time};

/// Nearly every lock has no more rows than this, and is read in one search of the index.
const FIRST_ROWS: usize = 16;

pub struct StoredLock<'a> {
    pub store: &'a Store,
    pub name: &'a str,
    pub key: u64,
    clock: Clock,
    view: Cell<View>,
    /// The bookmarked row, and whether the lock has no other.
    recalled: OnceCell<Option<(Entry, bool)>>,
    searched: OnceCell<Vec<Entry>>,
    has_inserted: Cell<bool>,
    waiters: OnceCell<Vec<Waiter>>,
    /// The greatest token or ticket among the rows that have been read.
    seen: Cell<Token>,
    gate: OnceCell<Mutex>,
    _mutex: Mutex,
}

/// Reads until no transaction in flight has ended meanwhile, which would mix before and after.
fn consistently(read: impl Fn() -> Vec<Entry>) -> Vec<Entry> {
    loop {
        let rows = read();
        let mut flights = rows.iter().filter_map(|row| row.flight);
        if flights.all(|flight| process::is_running(flight.xid)) {
            return rows;
        }
        backend::check_for_interrupts();
    }
}

impl<'a> StoredLock<'a> {
    pub(super) fn new(store: &'a Store, name: &'a str, key: u64, mutex: Mutex) -> Self {
        Self {
            store,
            name,
            key,
            clock: board::get().clock(),
            view: Cell::new(View::Dirty),
            recalled: OnceCell::new(),
            searched: OnceCell::new(),
            has_inserted: Cell::new(false),
            waiters: OnceCell::new(),
            seen: Cell::new(0),
            gate: OnceCell::new(),
            _mutex: mutex,
        }
    }

    /// Keeps out whoever could end a hold for want of a heartbeat, for as long as the mutex lasts.
    pub fn begin_heartbeat(&self) {
        self.gate.get_or_init(|| Mutex::lock(Subject::Heartbeating));
    }

    /// Before the first read, makes this transaction's own changes look as they do to others.
    pub fn see_from_outside(&self) {
        self.view.set(View::Outside);
    }

    fn search(&self, name: &str, lanes: Key) -> Scan<'a, Entry> {
        let keys = [Key::Equal(0, name.into()), lanes];
        (self.store.table).search(&entries::BY_NAME, &keys, self.view.get(), entries::entry)
    }

    fn search_lane(&self, name: &str, lane: Lane) -> Scan<'a, Entry> {
        self.search(name, Key::Equal(1, Value::Int2(lane as i16)))
    }

    fn recalled(&self) -> Option<&(Entry, bool)> {
        let recall = || {
            let bookmark = board::get().bookmark(self.key)?;
            let row = self.store.recall(self.name, bookmark)?;
            self.see(&row);
            // `pg_restore --disable-triggers` adds rows unannounced, and leaves a sign of that.
            let is_lone = bookmark.is_lone && self.store.table.always_fires_triggers();
            Some((row, is_lone))
        };
        self.recalled.get_or_init(recall).as_ref()
    }

    fn see(&self, row: &Entry) {
        self.seen.set(self.seen.get().max(row.token).max(row.place));
    }

    /// The lock's first rows, and the lane before which they are all here.
    fn first(&self) -> (&[Entry], Lane) {
        if self.view.get() == View::Dirty
            && let Some((row, true)) = self.recalled()
        {
            return (std::slice::from_ref(row), Lane::Heartbeat);
        }
        let rows = self.searched.get_or_init(|| self.search_first());
        let last = rows.get(FIRST_ROWS - 1);
        (rows, last.map_or(Lane::Heartbeat, |row| row.lane))
    }

    fn search_first(&self) -> Vec<Entry> {
        let lanes = || Key::Below(1, Value::Int2(Lane::Heartbeat as i16));
        let rows = consistently(|| self.search(self.name, lanes()).take(FIRST_ROWS).collect());
        rows.iter().for_each(|row| self.see(row));
        let is_sole = |row: &&Entry| row.lane == Lane::Sole && row.is_hold() && row.is_settled();
        if let Some(hold) = rows.iter().find(is_sole).filter(|_| !self.clock.is_standby) {
            self.bookmark(hold, self.store.table.locate(hold.id), false);
        }
        rows
    }

    fn bookmark(&self, row: &Entry, location: Location, is_lone: bool) {
        let is_hold = row.is_hold();
        board::get().set_bookmark(
            self.key,
            Bookmark {
                location,
                is_hold,
                is_lone,
            },
        );
    }

    /// The node's rows that are filed under this thread, in these lanes.
    fn rows_of(
        &self,
        node: &str,
        thread: &str,
        lanes: std::ops::RangeInclusive<Lane>,
    ) -> Vec<Entry> {
        let ((first, cut_at), last) = (self.first(), *lanes.end());
        let matches = |row: &Entry| {
            !row.is_free
                && lanes.contains(&row.lane)
                && *row.holder.node == *node
                && (last == Lane::Loss || *row.holder.thread == *thread)
        };
        if last < cut_at {
            return first.iter().filter(|row| matches(row)).cloned().collect();
        }
        let keys = [
            Key::Equal(0, entries::node_key(node, last).into()),
            Key::Equal(1, entries::holder_key(self.name, thread, last).into()),
        ];
        consistently(|| {
            (self
                .store
                .table
                .search(&entries::BY_NODE, &keys, self.view.get(), entries::named))
            .filter(|(name, row)| **name == *self.name && matches(row))
            .map(|(_, row)| row)
            .collect()
        })
    }
}

impl Lock for StoredLock<'_> {
    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn sole_hold(&self) -> Option<Entry> {
        let (row, _) = self.recalled()?;
        row.is_hold().then(|| row.clone())
    }

    fn all_rows(&self) -> Option<impl AsRef<[Entry]>> {
        // Whoever only renews a hold is to be spared the search.
        if matches!(self.recalled(), Some((row, false)) if row.is_hold()) {
            return None;
        }
        let (first, cut_at) = self.first();
        (cut_at == Lane::Heartbeat).then_some(first)
    }

    fn lane(&self, lane: Lane) -> impl Iterator<Item = Entry> {
        let (first, cut_at) = self.first();
        let rest = (lane >= cut_at).then(|| self.search_lane(self.name, lane));
        let is_at_hand = move |row: &&Entry| row.lane == lane && lane < cut_at;
        let at_hand = first.iter().filter(is_at_hand).cloned();
        at_hand.chain(rest.into_iter().flatten())
    }

    fn claims_of(&self, holder: &Holder) -> Vec<Entry> {
        self.rows_of(&holder.node, &holder.thread, Lane::Sole..=Lane::WantsShared)
    }

    fn losses_of(&self, node: &str) -> Vec<Entry> {
        self.rows_of(node, "", Lane::Loss..=Lane::Loss)
    }

    fn heartbeats_of(&self, node: &str) -> Vec<Entry> {
        (self.gate).get_or_init(|| Mutex::lock(Subject::ReadingHeartbeats));
        consistently(|| self.search_lane(node, Lane::Heartbeat).collect())
    }

    fn waiters(&self) -> &[Waiter] {
        (self.waiters).get_or_init(|| board::get().waiters(self.name, self.key))
    }

    fn is_connected(&self, keeper: i64) -> bool {
        board::get().is_connected(keeper)
    }

    fn is_guarded(&self, token: Token) -> bool {
        board::get().is_guarded(token)
    }

    fn fresh_token(&self) -> Token {
        tokens::fresh(self.clock.now, self.seen.get())
    }
}

impl Phrasing for StoredLock<'_> {
    fn moment(&self, wall: Micros) -> String {
        time::format(wall - wall.rem_euclid(beehive_rules::time::MILLISECOND))
    }

    fn description(&self, hold: &Entry) -> Option<String> {
        let description = self.store.details(hold).remarks.description;
        description.map(|text| text.to_string())
    }
}
