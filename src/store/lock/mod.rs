//! Reading one lock's rows, under its mutex.

mod pending;
mod write;

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::RangeInclusive;

use beehive_rules::inspection::describe::Phrasing;
use beehive_rules::liveness::expiry;
use beehive_rules::paths::intent;
use beehive_rules::time::MILLISECOND;
use beehive_rules::{
    Applicant, Below, Clock, ConnectionId, Entry, Holder, Kind, Lane, Lock, Micros, RowId, Ticket,
    Token, Waiter, Xid, encoding,
};

use super::{Store, entries, tokens};
use crate::board::{self, GuardedTokens, PendingRenewal, QueuePosition};
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::scan::{Key, Scan, View};
use crate::pg::table::Access;
use crate::pg::value::Value;
use crate::pg::{backend, time, transaction};

/// Nearly every lock has no more rows than this, and is read in one search of the index.
const FIRST_ROWS: usize = 16;
/// That search passes over no more deleted rows than this. Those that an open transaction has
/// deleted stay in the index, and may all be in a lane that no rule is going to read.
const FIRST_DELETED_ROWS: usize = 32;

pub struct StoredLock<'a> {
    pub store: &'a Store,
    pub name: &'a str,
    pub key: u64,
    clock: Clock,
    view: Cell<View>,
    pending: Vec<(Xid, bool, PendingRenewal)>,
    /// The lock's first rows, and the first lane that they do not cover in full.
    first_rows: OnceCell<(Vec<Entry>, Lane)>,
    queue: OnceCell<Vec<QueuePosition>>,
    guarded: OnceCell<GuardedTokens>,
    /// The greatest token or ticket among the rows that have been read.
    greatest_seen: Cell<Token>,
    /// The mutexes of the nodes whose heartbeats are held off until the plan has been written.
    held_off: RefCell<Vec<Mutex>>,
    limits: OnceCell<Vec<Entry>>,
    /// None if the lock is only being read for a decision about a path above or below it: see
    /// [`intent::Tree::peek`].
    mutex: Option<Mutex>,
}

/// Reads until no open transaction that the rows show has ended meanwhile. Otherwise some rows
/// could be from before its commit and some from after.
fn consistently(mut read: impl FnMut() -> Vec<Entry>) -> Vec<Entry> {
    loop {
        let rows = read();
        let mut writes = rows.iter().filter_map(|row| row.uncommitted);
        if writes.all(|write| board::get().is_open(write.xid)) {
            return rows;
        }
        backend::check_for_interrupts();
    }
}

impl<'a> StoredLock<'a> {
    pub(super) fn new(
        store: &'a Store,
        name: &'a str,
        key: u64,
        mutex: impl Into<Option<Mutex>>,
    ) -> Self {
        let board = board::get();
        Self {
            store,
            name,
            key,
            clock: board.clock(),
            view: Cell::new(View::Dirty),
            pending: board.pending_renewals(key),
            first_rows: OnceCell::new(),
            queue: OnceCell::new(),
            guarded: OnceCell::new(),
            greatest_seen: Cell::new(0),
            held_off: RefCell::default(),
            limits: OnceCell::new(),
            mutex: mutex.into(),
        }
    }

    /// Before the first read, makes this transaction's own changes look as they do to others.
    pub fn see_from_outside(&self) {
        self.view.set(View::FromOutside);
    }

    /// The next rows of a lane after this place, for a walk over a lock that has very many. It must
    /// be the first read: no later one then passes over the rows that the walk has deleted.
    pub fn batch(&self, lane: Lane, after: Option<i64>, count: usize) -> Vec<Entry> {
        self.first_rows.get_or_init(|| (Vec::new(), Lane::FIRST));
        let mut keys = vec![Key::Equal(0, self.name.into()), in_lane(lane)];
        keys.extend(after.map(|place| Key::Above(2, place.into())));
        let rows = self.search(&keys).take(count);
        rows.flat_map(|row| self.tuples(row)).collect()
    }

    /// This tuple of one of the lock's rows, unless it has been replaced for good.
    pub fn fetch(&self, id: RowId) -> Option<Entry> {
        self.tuples(self.store.fetch(id)?).next()
    }

    /// Keeps these nodes from sending a heartbeat for as long as this value lives.
    pub fn hold_off_heartbeats<'n>(&self, nodes: impl Iterator<Item = &'n str>) {
        // In the order of their keys, so that no two callers wait for each other.
        let keys = std::collections::BTreeSet::from_iter(nodes.map(board::key_of_node));
        let mutexes = keys
            .into_iter()
            .map(|key| Mutex::lock(Subject::NodeShared(key)));
        let mutexes = Vec::from_iter(mutexes);
        self.held_off.borrow_mut().extend(mutexes);
    }

    fn search(&self, keys: &[Key]) -> Scan<'a, Entry> {
        (self.store.table).search(
            entries::current_by_name(),
            keys,
            self.view.get(),
            entries::entry,
        )
    }

    /// It is boxed since the rules chain and move many lanes' iterators, of which few search.
    #[cold]
    fn search_lane(&self, lane: Lane) -> Box<dyn Iterator<Item = Entry> + '_> {
        let rows = self.search(&[Key::Equal(0, self.name.into()), in_lane(lane)]);
        Box::new(rows.flat_map(|row| self.tuples(row)))
    }

    /// The lock's rows that may be this node's and thread's in `lane`. The caller checks each row's
    /// holder: the keys are hashes, and a standby, which cannot search by node, reads all the rows.
    fn search_by_holder(
        &self,
        node: &str,
        thread: &str,
        lane: Lane,
    ) -> impl Iterator<Item = Entry> + use<'a> {
        let name = self.name;
        let thread = encoding::thread(lane, thread);
        let (index, keys): (_, &[Key]) = if backend::is_standby() {
            (&entries::BY_NAME, &[Key::Equal(0, name.into())])
        } else {
            let by_node = Key::Equal(0, entries::node_key(node, lane).into());
            let by_holder = Key::Equal(1, entries::holder_key(name, &thread, lane).into());
            (&entries::BY_NODE, &[by_node, by_holder])
        };
        (self.store.table)
            .search(index, keys, self.view.get(), entries::named)
            .filter_map(move |(found, row)| (*found == *name).then_some(row))
    }

    /// What the rules are shown of a row that has been read.
    fn tuples(&self, row: Entry) -> impl Iterator<Item = Entry> + use<> {
        (self.greatest_seen).set(self.greatest_seen.get().max(row.token).max(row.place));
        let row = match row.keeper {
            Some(_) => self.drop_earlier_keeper(row),
            None => row,
        };
        pending::tuples(row, &self.pending, self.view.get() != View::FromOutside)
    }

    /// Turns a `keep_alive` hold of an earlier era into an ordinary one, on disk. It is done in
    /// place, since the caller may be a refused contender, whose transaction must not block the row.
    fn drop_earlier_keeper(&self, row: Entry) -> Entry {
        let may_write =
            self.store.access != Access::Read && self.mutex.is_some() && row.is_settled();
        let Some(new) = expiry::without_earlier_keeper(&self.clock, &row).filter(|_| may_write)
        else {
            return row;
        };
        let values = entries::without_keeper(new.stamp);
        transaction::flush_wal(self.store.table.overwrite(row.id, &values));
        new
    }

    fn first_rows(&self) -> &(Vec<Entry>, Lane) {
        self.first_rows.get_or_init(|| {
            let lanes = Key::Below(1, Value::Int2(Lane::Heartbeat as i16));
            let keys = [Key::Equal(0, self.name.into()), lanes];
            let mut is_cut = false;
            let rows = consistently(|| {
                let mut search = self.search(&keys);
                search.give_up_after(FIRST_DELETED_ROWS);
                let rows = Vec::from_iter(search.by_ref().take(FIRST_ROWS));
                is_cut = rows.len() == FIRST_ROWS || search.has_given_up();
                rows
            });
            let cut_at = match is_cut {
                true => rows.last().map_or(Lane::FIRST, |row| row.lane),
                false => Lane::Heartbeat,
            };
            let rows = Vec::from_iter(rows.into_iter().flat_map(|row| self.tuples(row)));
            if let Some(hold) = rows
                .iter()
                .find(|row| row.is_settled_exclusive_hold())
                .filter(|_| !self.clock.is_standby && self.mutex.is_some())
            {
                board::get().set_bookmark(self.key, self.store.table.locate(hold.id));
            }
            (rows, cut_at)
        })
    }

    /// The node's rows in these lanes that are filed under this thread.
    fn rows_of(&self, node: &str, thread: &str, lanes: RangeInclusive<Lane>) -> Vec<Entry> {
        let (first, cut_at) = self.first_rows();
        let last = *lanes.end();
        let matches = |row: &Entry| {
            !row.is_free()
                && lanes.contains(&row.lane)
                && *row.holder.node == *node
                && (last == Lane::Loss || *row.holder.thread == *thread)
        };
        if last < *cut_at {
            return first.iter().filter(|row| matches(row)).cloned().collect();
        }
        let search = || self.search_by_holder(node, thread, last);
        let rows = consistently(|| search().filter(matches).collect());
        rows.into_iter().flat_map(|row| self.tuples(row)).collect()
    }

    fn queue(&self) -> &[QueuePosition] {
        self.queue.get_or_init(|| board::get().queue(self.key))
    }
}

fn in_lane(lane: Lane) -> Key<'static> {
    Key::Equal(1, Value::Int2(lane as i16))
}

impl Lock for StoredLock<'_> {
    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn lane(&self, lane: Lane) -> impl Iterator<Item = Entry> {
        let (first, cut_at) = self.first_rows();
        let mut searched = (lane >= *cut_at).then(|| self.search_lane(lane));
        let mut at_hand = first.iter().filter(move |row| row.lane == lane);
        std::iter::from_fn(move || match &mut searched {
            Some(rows) => rows.next(),
            None => at_hand.next().cloned(),
        })
    }

    fn settled_exclusive_hold(&self) -> Option<Entry> {
        let is_it = Entry::is_settled_exclusive_hold;
        let may_save_search = self.first_rows.get().is_none() && self.view.get() == View::Dirty;
        let bookmarked = may_save_search.then(|| self.store.bookmarked_hold(self.name, self.key));
        match bookmarked.flatten() {
            Some(hold) => self.tuples(hold).find(is_it),
            None => self.lane(Lane::Exclusive).find(is_it),
        }
    }

    fn stakes_of(&self, holder: &Holder) -> Vec<Entry> {
        self.rows_of(
            &holder.node,
            &holder.thread,
            Lane::Exclusive..=Lane::SharedQueue,
        )
    }

    fn losses_of(&self, node: &str) -> impl Iterator<Item = Entry> {
        self.rows_of(node, "", Lane::Loss..=Lane::Loss).into_iter()
    }

    fn heartbeats_of(&self, node: &str) -> Vec<Entry> {
        let key = board::key_of_node(node);
        let _unchanging = (key != self.key).then(|| Mutex::lock(Subject::NodeShared(key)));
        let pending = board::get().pending_renewals(key);
        let keys = [Key::Equal(0, node.into()), in_lane(Lane::Heartbeat)];
        let rows = consistently(|| self.search(&keys).collect()).into_iter();
        let sees_own = self.view.get() != View::FromOutside;
        rows.flat_map(|row| pending::tuples(row, &pending, sees_own))
            .collect()
    }

    fn waiters_ahead_of(&self, ticket: Option<Ticket>) -> impl Iterator<Item = Waiter> {
        let is_ahead = move |other: &&QueuePosition| ticket.is_none_or(|own| other.ticket < own);
        let ahead = self.queue().iter().filter(is_ahead);
        ahead.filter_map(|position| board::get().waiter(*position, self.name))
    }

    fn has_waiter(&self, ticket: Ticket) -> bool {
        self.queue()
            .iter()
            .any(|position| position.ticket == ticket)
    }

    fn limits(&self) -> Vec<Entry> {
        if self.first_rows().1 > Lane::Limit {
            return self.lane(Lane::Limit).collect();
        }
        // A plain walk over the lane could pass the new limit just before it commits and the old
        // one just after, and so find neither in force.
        let keys = [Key::Equal(0, self.name.into()), in_lane(Lane::Limit)];
        let read = || consistently(|| self.search(&keys).collect());
        self.limits.get_or_init(read).clone()
    }

    fn paths_below(&self, applicant: Applicant) -> Below {
        intent::paths_below(self, applicant)
    }

    fn is_outranked_by_path(&self, hold: &Entry) -> bool {
        intent::is_outranked(self, hold)
    }

    fn is_connected(&self, keeper: ConnectionId) -> bool {
        board::get().is_connected(keeper)
    }

    fn is_guarded(&self, token: Token) -> bool {
        (self.guarded.get_or_init(|| board::get().guarded_tokens())).contains(token)
    }

    fn fresh_token(&self) -> Token {
        tokens::fresh(self.clock.now, self.greatest_seen.get())
    }
}

impl intent::Tree for StoredLock<'_> {
    fn peek<'a>(&'a self, name: &'a str) -> impl Lock {
        let other = StoredLock::new(self.store, name, board::key_of(name), None);
        other.view.set(self.view.get());
        other
    }

    fn has_intent_of(&self, holder: &Holder) -> bool {
        let is_its =
            |row: Entry| (row.kind, row.lane, &row.holder) == (Kind::Intent, Lane::Intent, holder);
        // The search by holder also meets the intents of all its requests. So that is left for a
        // lock with several held paths, of which the holder's is not among the newest.
        const NEWEST: usize = 4;
        let newest = Vec::from_iter(self.lane(Lane::Intent).take(NEWEST));
        let may_have_more = newest.len() == NEWEST;
        let search = || self.search_by_holder(&holder.node, &holder.thread, Lane::Intent);
        newest.into_iter().any(is_its) || (may_have_more && search().any(is_its))
    }
}

impl Phrasing for StoredLock<'_> {
    fn moment(&self, wall: Micros) -> String {
        time::format(wall - wall.rem_euclid(MILLISECOND))
    }

    fn description(&self, hold: &Entry) -> Option<String> {
        let description = self.store.details(hold).annotation.description;
        description.map(|text| text.to_string())
    }
}
