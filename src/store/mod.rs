//! The tables of `sql/install`, read and written directly.

mod columns;
mod entries;
pub mod events;
pub mod failover;
pub mod grants;
pub mod job_runs;
mod lock;
mod node;
pub mod past_holds;
mod range;
pub mod renewal;
pub mod schedules;
mod table_wait;
mod tokens;

use std::ops::RangeInclusive;
use std::rc::Rc;

use beehive_rules::{Entry, Lane, RowId, Stamp};
pub use entries::{Annotation, Details, Named};
pub use lock::StoredLock;
pub use node::NodeCursor;
pub use range::Glimpse;
pub use table_wait::{on_eviction, refuse_to_hold_up_maintenance};
pub use tokens::ticket;

use crate::board;
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::scan::{Key, View};
use crate::pg::table::{Access, Table};
use crate::pg::value::Value;

/// Cuts a table of this many blocks into parts whose rows fit in memory: each one's first block, and
/// how many it has.
pub fn batches(blocks: u32) -> impl Iterator<Item = (u32, u32)> {
    const BATCH: u32 = 256;
    let firsts = (0..blocks).step_by(BATCH as usize);
    firsts.map(move |first| (first, BATCH.min(blocks - first)))
}

/// The open table of holds, requests, free locks, notices and heartbeats.
pub struct Store {
    table: Table,
    access: Access,
}

impl Store {
    pub fn open(access: Access) -> Self {
        let table = Table::open(&entries::TABLE, access, table_wait::first(access));
        board::get().note_table_file(
            table.file_number(),
            || table.is_locked_exclusively(),
            failover::load,
        );
        Self { table, access }
    }

    pub fn access(&self) -> Access {
        self.access
    }

    /// Takes the lock's mutex, which is held for as long as the result lives.
    pub fn lock<'a>(&'a self, name: &'a str) -> StoredLock<'a> {
        let key = board::key_of(name);
        StoredLock::new(self, name, key, Mutex::lock(Subject::Name(key)))
    }

    /// Takes the node's mutex, under which its heartbeats are written as if they were a lock's rows.
    pub fn lock_heartbeats<'a>(&'a self, node: &'a str) -> StoredLock<'a> {
        let key = board::key_of_node(node);
        StoredLock::new(self, node, key, Mutex::lock(Subject::Node(key)))
    }

    /// Takes the mutex that protects this row, unless that would have to wait and `may_wait` is false.
    pub fn lock_row<'a>(
        &'a self,
        (name, row): &'a Named,
        may_wait: bool,
    ) -> Option<StoredLock<'a>> {
        let (key, subject): (_, fn(u64) -> Subject) = match row.lane {
            Lane::Heartbeat => (board::key_of_node(name), Subject::Node),
            _ => (board::key_of(name), Subject::Name),
        };
        let mutex = Mutex::lock_or_skip(subject(key), may_wait)?;
        Some(StoredLock::new(self, name, key, mutex))
    }

    /// The lock's exclusive hold, if it is settled and is where the lock's bookmark on the board
    /// says. This needs no mutex. A deferred renewal may have given the hold a later stamp than its
    /// row shows.
    pub fn bookmarked_hold(&self, name: &str, key: u64) -> Option<Entry> {
        let (found, row) = (self.table).fetch_at(board::get().bookmark(key)?, entries::named)?;
        (row.is_settled_exclusive_hold() && *found == *name).then_some(row)
    }

    /// The next few names after this one that have, or lately had, a row in one of the lanes.
    pub fn names_after(
        &self,
        name: &str,
        lanes: &RangeInclusive<Lane>,
        only_jobs: bool,
    ) -> Vec<Rc<str>> {
        const BATCH: usize = 500;
        let keys = [
            Key::Above(0, name.into()),
            Key::Above(1, Value::Int2(*lanes.start() as i16 - 1)),
            Key::Below(1, Value::Int2(*lanes.end() as i16 + 1)),
        ];
        let mut names = Vec::new();
        let decode = entries::name_and_is_job;
        for (name, is_job) in (self.table).search(&entries::BY_NAME, &keys, View::Recent, decode) {
            if (is_job || !only_jobs) && names.last() != Some(&name) {
                names.push(name);
                if names.len() == BATCH {
                    break;
                }
            }
        }
        names
    }

    pub fn blocks(&self) -> u32 {
        self.table.blocks()
    }

    /// The rows of `count` blocks from `first`. Both wrap around at the end of the table.
    pub fn rows_in(&self, first: u32, count: u32, view: View) -> impl Iterator<Item = Named> {
        self.table.scan(first, count, view, entries::named)
    }

    /// Of those rows, as a dirty view sees them, the jobs', the discarded ones, and the others whose
    /// stamp `is_old`. The rest are not decoded.
    pub fn old_rows_in(
        &self,
        first: u32,
        count: u32,
        is_old: impl Fn(Stamp) -> bool,
    ) -> impl Iterator<Item = Named> {
        (self
            .table
            .scan(first, count, View::Dirty, entries::plain_stamp))
        .filter(move |(_, stamp)| stamp.is_none_or(&is_old))
        .filter_map(|(id, _)| self.table.fetch(id, entries::named))
    }

    /// This tuple of a row, unless it has been replaced for good.
    fn fetch(&self, id: RowId) -> Option<Entry> {
        self.table.fetch(id, entries::entry)
    }

    pub fn details(&self, entry: &Entry) -> Details {
        let details = (self.table).reread(entry.id, entry.uncommitted, entries::details);
        details.unwrap_or_default()
    }

    pub fn description(&self, entry: &Entry) -> Option<Rc<str>> {
        (self.table).reread(entry.id, entry.uncommitted, entries::description)?
    }

    /// How many transactions have begun since the oldest snapshot that keeps the table's old rows.
    pub fn age_of_horizon(&self) -> u32 {
        self.table.age_of_horizon()
    }
}
