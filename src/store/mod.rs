//! The tables of `sql/install`, read and written directly.

mod entries;
pub mod events;
pub mod grants;
mod lock;
mod tokens;

use std::ops::RangeInclusive;
use std::rc::Rc;

use beehive_rules::{Entry, Lane, RowId};

use crate::board::{self, Bookmark};
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::scan::{Key, View};
use crate::pg::table::{Access, Table};
use crate::pg::value::Value;
pub use entries::{Details, Remarks};
pub use lock::StoredLock;
pub use tokens::ticket;

/// The open table of holds, requests, free locks, notices and heartbeats.
pub struct Store {
    table: Table,
}

/// A row and the name that it is filed under.
pub type Named = (Rc<str>, Entry);

impl Store {
    pub fn open(access: Access) -> Self {
        Self {
            table: Table::open(&entries::TABLE, access),
        }
    }

    pub fn exists() -> bool {
        entries::TABLE.exists()
    }

    /// Takes the name's mutex, which lasts as long as the result.
    pub fn lock<'a>(&'a self, name: &'a str) -> StoredLock<'a> {
        let key = board::key_of(name);
        StoredLock::new(self, name, key, Mutex::lock(Subject::Name(key)))
    }

    pub fn try_lock<'a>(&'a self, name: &'a str) -> Option<StoredLock<'a>> {
        let key = board::key_of(name);
        Some(StoredLock::new(
            self,
            name,
            key,
            Mutex::try_lock(Subject::Name(key))?,
        ))
    }

    /// The lock's exclusive hold, if it is settled and where it was last seen. This needs no mutex.
    pub fn sole_hold(&self, name: &str) -> Option<Entry> {
        let bookmark = board::get().bookmark(board::key_of(name));
        let row = self.recall(name, bookmark.filter(|bookmark| bookmark.is_hold)?);
        row.filter(Entry::is_hold)
    }

    /// The bookmarked row, if it is settled, and this lock's exclusive hold or marker.
    fn recall(&self, name: &str, bookmark: Bookmark) -> Option<Entry> {
        let (found, row) = self.table.recall(bookmark.location, entries::named)?;
        (row.lane == Lane::Sole && row.is_settled() && *found == *name).then_some(row)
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
        let rows = self.table.search(
            &entries::BY_NAME,
            &keys,
            View::Recent,
            entries::name_and_is_job,
        );
        for (name, is_job) in rows {
            if (is_job || !only_jobs) && names.last() != Some(&name) {
                names.push(name);
                if names.len() == BATCH {
                    break;
                }
            }
        }
        names
    }

    /// The node's rows, other than its notices.
    pub fn rows_of(&self, node: &str, view: View) -> impl Iterator<Item = Named> {
        self.by_node(node, Lane::Sole, view)
    }

    /// The node's notices of loss, committed or not.
    pub fn losses_of(&self, node: &str) -> impl Iterator<Item = Named> {
        let rows = self.by_node(node, Lane::Loss, View::Dirty);
        rows.filter(|(_, row)| !row.is_free)
    }

    fn by_node(&self, node: &str, lane: Lane, view: View) -> impl Iterator<Item = Named> {
        let keys = [Key::Equal(0, entries::node_key(node, lane).into())];
        let rows = self
            .table
            .search(&entries::BY_NODE, &keys, view, entries::named);
        rows.filter(move |(_, row)| {
            *row.holder.node == *node && (row.lane == Lane::Loss) == (lane == Lane::Loss)
        })
    }

    pub fn blocks(&self) -> u32 {
        self.table.blocks()
    }

    /// The rows of `count` blocks from `first`, both wrapping around.
    pub fn rows_in(&self, first: u32, count: u32, view: View) -> impl Iterator<Item = Named> {
        self.table.scan(first, count, view, entries::named)
    }

    /// This version of a row, unless it has been replaced for good.
    pub fn fetch(&self, id: RowId) -> Option<Entry> {
        self.table.fetch(id, entries::entry)
    }

    pub fn details(&self, entry: &Entry) -> Details {
        let details = self.table.revisit(entry.id, entry.flight, entries::details);
        details.unwrap_or_default()
    }

    pub fn age_of_horizon(&self) -> u32 {
        self.table.age_of_horizon()
    }
}
